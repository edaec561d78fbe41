import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from repdiag import AdaptedClassifier, InputError


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learn_s_checks():
    results = check_estimator(AdaptedClassifier())
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_pipeline_learns_from_the_rows_without_labels(world):
    X = np.concatenate([world.codes, world.new])
    y = pd.concat([world.groups, world.truth.where(world.truth["digit"] < 0)], ignore_index=True)
    pipeline = clone(make_pipeline(StandardScaler(), AdaptedClassifier(seed=1))).fit(X, y)
    pipeline = pickle.loads(pickle.dumps(pipeline))
    assert pipeline.predict(world.new).tolist() == world.truth.to_numpy().tolist()
    assert pipeline[-1].adaptation_.answers.index.equals(y.index[216:])

    _, colours = pipeline.predict_proba(world.new)
    assert pipeline.classes_[1][colours.argmax(axis=1)].tolist() == world.truth["colour"].tolist()
    assert pipeline.score(X, y) == 1
    assert pipeline.score(world.new, world.answers[["colour", "digit"]]) == 0.5


def test_numbers_are_scored_rightly_where_their_factor_also_has_text(world):
    y = world.groups.astype(object).replace({5: "many"})
    classifier, numbered = AdaptedClassifier().fit(world.codes, y), y["digit"] != "many"
    assert classifier.score(world.codes[numbered][:10], y[numbered][:10]) == 1
    with pytest.raises(InputError, match="different positions"):
        classifier.score(pd.DataFrame(world.codes), y[::-1])
    with pytest.raises(InputError, match="sample_weight has 1"):
        classifier.score(world.codes, y, sample_weight=[2])
