import json
import math

import pytest
import torch

import repdiag
from repdiag.cli.main import main
from repdiag.report.run.findings import words_of
from repdiag.tasks.scan.files import read_examples
from repdiag.tasks.scan.grammar import clauses_of, mini_example, pairs_of


def pairs_in(examples):
    return {pair for example in examples for pair in pairs_of(example.command)}


def test_recombining_fills_the_unused_pairs_and_the_held_out_ones_only_if_asked(make_task):
    task = make_task(train_pairs=12, recombine=1.5)
    assert len(task.recombined) == 600
    assert sum(len(bucket.tokens) for bucket in task.batches.buckets) == 1000
    assert task.recombined == [mini_example(clauses_of(example.command)) for example in task.recombined]
    assert pairs_in(task.recombined) == set(task.split.pairs("seen", "unused"))
    everything = make_task(train_pairs=12, recombine=1.5, recombine_into="all")
    assert pairs_in(everything.recombined) == set(task.split.status)
    with torch.no_grad():
        produced = everything.evaluate().outcomes["recombined_heldout"]
    assert produced == sum(example in everything.recombined for example in task.split.test) / len(
        task.split.test
    )
    assert produced > 0


def test_a_run_estimates_mends_and_names_the_broken_rules(tmp_path, tiny):
    run = repdiag.train(out=tmp_path, progress=False, **tiny | {"steps": 150, "learning_rate": 0.01})
    evaluation = run.evaluation()
    assert 0 < evaluation.outcomes["heldout_exact"] < 1
    assert evaluation.diagnostics["adapted_estimate"] == pytest.approx(evaluation.outcomes["heldout_exact"])
    assert evaluation.outcomes["adapted_exact"] == evaluation.outcomes["rules_exact"] == 1

    answers = evaluation.answers
    assert answers.adapted == answers.true
    assert [rule is None for rule in answers.broken] == answers.correct
    (table,) = [item for item in words_of(evaluation, run.config).exhibits if "broke" in item.title]
    shown = next(row for row in table.rows if row["question"])
    for command, is_right in ((shown["example"], False), (shown["question"].split(" | ")[0], True)):
        truth = " ".join(mini_example(clauses_of(tuple(command.split()))).actions)
        assert (run.model().answer(command) == truth) == is_right


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
def test_a_run_without_rules_has_a_range_and_no_estimate(tmp_path, make_task):
    (tmp_path / "train.txt").write_text("a b\tX\nb c\tX Y\nc a\tY\n")
    (tmp_path / "test.txt").write_text("b a\tY X\n")
    task = make_task(data_dir=tmp_path, commands=6000)
    with torch.no_grad():
        evaluation = task.evaluate()
    assert math.isnan(evaluation.diagnostics["adapted_estimate"])
    assert (evaluation.diagnostics["adapted_low"], evaluation.diagnostics["adapted_high"]) == (0, 1)
    said = " ".join(words_of(evaluation, task.config.model_dump()).estimate)
    assert "no new input can be checked" in said
    assert "between 0.0% and 100.0%" in said


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".txt"])
def test_the_rules_command_writes_pairs_that_it_can_read(tmp_path, capsys, suffix):
    train, out = tmp_path / "train.tsv", tmp_path / f"new{suffix}"
    train.write_text("a\tA\nb\tB\nc\tC\nd\tD\na again\tA , A\nb again\tB , B\n")
    command = ["rules", str(train), "--recombine", "1", "--out", str(out), "--avoid", "d again", "--json"]
    assert main([*command, "--save", str(tmp_path / "rules.json")]) == 0
    assert [row["token"] for row in json.loads(capsys.readouterr().out)["words"]] == list("ABCD")
    assert list(read_examples(out).values()) == [(("c", "again"), ("C", ",", "C"))]
    assert repdiag.load_rules(tmp_path / "rules.json").answer(["d again"]) == ["D , D"]
    assert main(command) == main(["rules", str(train), "--recombine", "1"]) == 2
    assert "exists" in capsys.readouterr().err


def test_sentences_that_are_not_verbs_with_modifiers_get_no_he(tmp_path):
    words = list("abcdef")
    lines = [f"the {a} saw {b}\tsaw ( {a} , {b} )\n" for a in words for b in words]
    (tmp_path / "train.tsv").write_text("".join(lines[:30]))
    (tmp_path / "test.tsv").write_text("".join(lines[30:]))
    files = {"train_file": tmp_path / "train.tsv", "test_file": tmp_path / "test.tsv"}
    repdiag.train(task="scan", out=tmp_path / "run", steps=2, layers=2, width=16, **files)
    with pytest.warns(repdiag.RepdiagWarning, match="not made of verbs and modifiers"):
        analysis = repdiag.analyze(tmp_path / "run")
    figures = analysis.summary["diagnostics"]
    assert figures["he"] is None
    assert not any(name.startswith("probe") for name in figures)
    assert "adapted_low" in figures
    page = (tmp_path / "run" / "report.html").read_text()
    assert "held-out combination is at" not in page
    assert "saw ( f , a )" in page
    repdiag.explore(tmp_path / "run").save(tmp_path / "explorer.html")
    assert "not made of verbs and modifiers" in (tmp_path / "explorer.html").read_text()
