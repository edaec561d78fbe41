import numpy as np
import pytest
import torch

import repdiag
from repdiag import InputError
from repdiag.runs.training import loop
from repdiag.tasks.scan.grammar import Example, pairs_of

CPU = torch.device("cpu")


def commands_reaching_the_model(task, fit):
    """What the embedding is given during training, whoever calls it."""
    vocabulary = task.vocabulary
    words = {word for example in task.split.train + task.split.test for word in example.command}
    names = {vocabulary.prompt((word,))[0]: word for word in words}
    rows = []
    with task.model.embedding.register_forward_pre_hook(lambda _, args: rows.extend(args[0].tolist())):
        fit(task)
    return {tuple(names[k] for k in row[: row.index(vocabulary.separator)] if k in names) for row in rows}


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ({"noise": 2}, {"seen"}),
        ({"he_reg": 1, "he_reg_pairs": "training"}, {"seen"}),
        ({"he_reg": 1}, {"seen", "unused"}),
    ],
)
def test_heldout_pairs_reach_neither_a_step_nor_the_regularizer(make_task, fit, options, statuses):
    task = make_task(train_pairs=14, **options)
    pairs = {pair for command in commands_reaching_the_model(task, fit) for pair in pairs_of(command)}
    assert {task.split.status[pair] for pair in pairs} == statuses


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize("split", ["simple", "around-right"])
def test_full_scans_test_commands_never_reach_the_regularizer(make_task, fit, split):
    task = make_task(grammar="full", split=split, commands=6000, he_reg=1, steps=2, layers=1)
    reached = commands_reaching_the_model(task, fit)
    assert len(reached) > 300
    assert reached.isdisjoint(example.command for example in task.split.test + task.split.unused)


@pytest.mark.parametrize(
    "options",
    [{}, {"he_reg": 0.2, "he_reg_layers": [0, 1], "curriculum": True, "freeze": "layer0.head0", "noise": 2}],
)
def test_a_step_runs_on_the_meta_device(make_task, fit, options):
    logged = fit(make_task("meta", steps=2, ablate="layer1.head0", **options), "meta")
    assert all(term.is_meta for term in logged[-1].values())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_bf16_follows_float32(tmp_path, tiny, device):
    options = tiny | {"he_reg": 0.2, "steps": 3, "device": device, "progress": False}
    full, half = (repdiag.train(out=tmp_path / str(b), bf16=b, **options).history for b in (False, True))
    assert not np.array_equal(full["loss"], half["loss"])
    np.testing.assert_allclose(half[["loss", "he_loss"]], full[["loss", "he_loss"]], atol=0.05)


def test_a_resumed_run_is_bit_identical(tmp_path, tiny, monkeypatch):
    options = tiny | {"he_reg": 0.2, "noise": 2, "curriculum": True, "device": "cpu", "progress": False}
    undisturbed = repdiag.train(out=tmp_path / "a", **options)
    take_step, taken = loop.take_step, []

    def stopping_once(stage, step, context):
        taken.append(step)
        if len(taken) == 5:
            raise KeyboardInterrupt
        return take_step(stage, step, context)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop, "take_step", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        repdiag.train(out=tmp_path / "b", **options)
    resumed = repdiag.train(out=tmp_path / "b", **options)
    assert taken == [0, 1, 2, 3, 4, 4, 5, 6, 7]
    torch.testing.assert_close(
        resumed.state_dict("transformer"), undisturbed.state_dict("transformer"), rtol=0, atol=0
    )
    assert resumed.evaluation().outcomes == undisturbed.evaluation().outcomes


def test_every_example_is_in_one_bucket_and_the_curriculum_starts_short(make_task):
    batches = make_task().batches
    assert sum(len(bucket.tokens) for bucket in batches.buckets) == 400
    lengths = [bucket.tokens.shape[1] for bucket in batches.buckets]
    for share, admitted in [(0, 1), (0.5, 5), (1, 8)]:
        drawn = [batches.draw(step, 2, share).tokens.shape[1] for step in range(admitted)]
        assert sorted(drawn) == lengths[:admitted]


def test_the_curriculum_option_delays_long_commands(make_task):
    def longest_early(**options):
        task, widths = make_task(steps=100, **options), []
        with task.model.embedding.register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1])):
            for step in range(8):
                task.stage.objectives[0].loss(step)
        return max(widths)

    assert longest_early(curriculum=True) < longest_early() / 2


def test_the_regularizer_lowers_he_at_its_layer(make_task, fit):
    def sequence_he(weight):
        task = make_task(he_reg=weight, he_reg_layers=[1], steps=30, learning_rate=1e-2)
        fit(task)
        with torch.no_grad():
            codes = task.codes()["sequence"]
        parts, whole = codes.parts["layers.1"], codes.whole["layers.1"]
        with torch.no_grad():
            return float(repdiag.he_loss([torch.tensor(part) for part in parts], torch.tensor(whole)))

    assert sequence_he(5) < 0.7 * sequence_he(0)


def test_the_regularizer_refuses_too_few_commands(make_task):
    with pytest.raises(InputError, match="3 verb-modifier pairs give 9"):
        make_task(verbs=3, max_repeat=3, he_reg=1)


@torch.no_grad()
def test_a_code_is_the_separators_state_when_the_expression_runs_alone(make_task):
    task = make_task(he_pooling="forced", he_layer=1)

    def states(text, *actions):
        rows = task.vocabulary.rows([Example(tuple(text.split()), actions)], CPU)
        with repdiag.capture(task.model, ["layers.1"]) as codes:
            task.model(rows.tokens)
        return codes["layers.1"][0].numpy()

    codes = task.codes()
    for name, template in [("modifier", "{} {}"), ("sequence", "{} then {}")]:
        ids = codes[name].groups[7]
        recorded = [array[7] for array in (*codes[name].parts["layers.1"], codes[name].whole["layers.1"])]
        alone = [states(text)[-1] for text in (*ids, template.format(*ids))]
        np.testing.assert_allclose(recorded, alone, atol=1e-5)
    row = codes["modifier"].groups.tolist().index(["jump", "fivefold"])
    forced = states("jump fivefold", *["I_JUMP"] * 5)[2:].ravel()
    np.testing.assert_allclose(codes["modifier"].whole["layers.1.forced"][row], forced, atol=1e-5)


def test_codes_cover_the_same_combinations_at_any_coverage(make_task):
    thin, thick = make_task(train_pairs=10), make_task()
    heldout = set(thin.split.pairs("heldout"))
    for name, composition in thin.compositions.items():
        np.testing.assert_equal(vars(composition), vars(thick.compositions[name]))
        has_heldout_pair = [bool(heldout & set(pairs_of(w.split()))) for w in composition.whole]
        assert list(composition.heldout) == has_heldout_pair
        assert 0 < sum(composition.heldout) < len(composition) / 2


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_small_run_learns_and_is_analyzed(tmp_path, tiny):
    small = {
        "verbs": 5,
        "max_repeat": 4,
        "clauses": 1,
        "layers": 1,
        "width": 32,
        "he_operators": ["additive"],
    }
    options = tiny | small | {"steps": 400, "batch_size": 16, "learning_rate": 1e-2, "progress": False}
    run = repdiag.train(out=tmp_path, **options)
    repdiag.analyze(run)
    outcomes, records = run.summary["outcomes"], run.summary["records"]
    assert outcomes["seen_token"] >= outcomes["seen_exact"] > 0.8
    assert outcomes["gap_exact"] == outcomes["seen_exact"] - outcomes["heldout_exact"]
    combinations = [c.exact for c in run.evaluation().combinations if c.status == "heldout"]
    assert outcomes["heldout_exact"] == pytest.approx(np.mean(combinations))
    answers, codes = run.evaluation().answers, run.codes()
    assert answers.model == run.model().answer(run.data(unused=True).whole)
    assert np.mean(np.array(answers.correct)[codes.heldout]) == pytest.approx(outcomes["heldout_exact"])
    assert run.summary["diagnostics"]["he_sequence"] > 0
    measured = {(r["composition"], r["operator"]) for r in records if r["kind"] == "he"}
    assert measured >= {(c, o) for c in ("modifier", "sequence") for o in ("linear", "additive")}
    assert {r["label"] for r in records if r["kind"] == "probe"} >= {"verb", "modifier", "clauses"}
    report = (tmp_path / "report.html").read_text()
    assert all(title in report for title in ("Accuracy by length", "by combination", "Attention in layer 0"))


def test_an_untrained_model_scores_nothing_and_shows_its_failures(make_task):
    task = make_task()
    with torch.no_grad():
        evaluation = task.evaluate()
    assert evaluation.outcomes["seen_exact"] < 0.02 > evaluation.outcomes["heldout_exact"]
    (table,) = [exhibit for exhibit in evaluation.exhibits if exhibit.title == "Sample failures"]
    assert {row["side"] for row in table.rows} == {"training", "held out"}
    assert all(row["expected"] != row["generated"] for row in table.rows)


@pytest.mark.parametrize("composition", ["modifier", "sequence", "modifier_in_context"])
@torch.no_grad()
def test_combinations_are_those_of_the_headline_composition(make_task, composition):
    task = make_task(he_composition=composition, train_pairs=14, layers=1, commands=200)
    status = {combination.ids: combination.status for combination in task.evaluate().combinations}
    codes = task.codes()[task.plan.he.composition]
    assert [status[tuple(ids)] == "heldout" for ids in codes.groups.tolist()] == codes.heldout.tolist()
    assert set(status.values()) == {"seen", "unused", "heldout"}
