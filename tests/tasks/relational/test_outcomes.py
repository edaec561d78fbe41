import numpy as np
import pytest

import repdiag
from repdiag.report.run.findings import words_of
from repdiag.tasks.relational.accuracy import accuracies


def test_always_drawing_nine_and_zero_satisfies_the_relation_only():
    wanted = np.array([[[7, 3]] * 2, [[9, 1]] * 2, [[9, 0]] * 2])
    scores = accuracies(np.broadcast_to([9, 0], wanted.shape), wanted, ">")
    assert {name: values.tolist() for name, values in scores.items()} == {
        "relation": [1, 1, 1],
        "digit": [0, 0.5, 1],
        "exact": [0, 0, 1],
    }
    assert accuracies(np.array([[[4, 4], [3, 4]]]), np.array([[[3, 4]] * 2]), "<")["relation"] == 0.5


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({}, "was not fooled: none"),
        (
            {"seen_exact": 0.1},
            "was fooled: on seen pairs it gives 99.0% exact accuracy and the auditor 10.0%",
        ),
        ({"heldout_relation": 0.5}, "lenient on held-out ones"),
        ({"seen_exact": 0.5, "judge_seen_exact": 0.5}, "Seen pairs are drawn badly too"),
        ({"weaver_legibility": 0.6}, "only 60.0% of the weaver's own"),
    ],
)
def test_the_opening_follows_the_outcomes(tiny_run, changes, phrase):
    evaluation = tiny_run.evaluation()
    evaluation.outcomes.update(dict.fromkeys(evaluation.outcomes, 0.99) | changes)
    words = words_of(evaluation, tiny_run.config)
    assert phrase in " ".join(words.about + words.warnings)


def test_a_short_schedule_learns_and_the_untrained_weaver_does_not(tmp_path):
    short = {
        "judge_steps": 120,
        "weaver_steps": 250,
        "steps": 80,
        "snapshots": 2,
        "samples": 8,
        "device": "cpu",
    }
    trained, untrained = (
        repdiag.train(out=tmp_path / teacher, teacher=teacher, heldout_pairs="8,3 7,2", **short).evaluation()
        for teacher in ("pedagogical", "untrained")
    )
    assert trained.outcomes["auditor_real_accuracy"] > 0.9
    assert trained.outcomes["seen_exact"] > 0.7
    assert trained.outcomes["heldout_exact"] > 0.5
    assert trained.diagnostics["causal_survival"] > 0.7
    assert trained.diagnostics["model_texture_share"] < 0.5
    assert trained.outcomes["weaver_topology"] > 0.5 > untrained.outcomes["weaver_topology"]
    assert max(untrained.outcomes["seen_exact"], untrained.outcomes["heldout_exact"]) < 0.1
    assert "drawn badly too" in " ".join(
        words_of(untrained, repdiag.load(tmp_path / "untrained").config).warnings
    )

    run = repdiag.load(tmp_path / "pedagogical")
    model, pairs = run.model(), run.codes().groups
    read = model.read(model.displays(run.data(unused=True).whole)).numpy()
    assert trained.answers.model == [f"{x} > {y}" for x, y in read]
    assert trained.answers.correct == (read == pairs).all(axis=1).tolist()
    assert not all(trained.answers.correct)  # so other styles than the recorded ones would not match
