import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.cli.main import main
from repdiag.runs.locks import exclusive
from repdiag.stats.table.reader import read_table

STUDY = """
title = "A small study"
seeds = {seeds}
[analysis]
controls = ["he_reg"]
conditions = {{ by = "arm", columns = "he" }}
[[arms]]
name = "long"
config = {long}
[[arms]]
name = "short"
[arms.config]
task = "grid"  # a fifth of the time of a relational run
device = "cpu"
he_reg = 1
steps = 3
width = 4
image_size = 16
images_per_cell = 8
"""
DIVERGES = "[[arms]]\nname = 'diverges'\nconfig = {diverging}\n"


@pytest.fixture(scope="module")
def write_study(tiny_options):
    def table(**changes):
        return "{" + ", ".join(f"{k} = {json.dumps(v)}" for k, v in (tiny_options | changes).items()) + "}"

    def write(folder, seeds, more=""):
        arms = {"long": table(steps=60, snapshots=4), "diverging": table(learning_rate=1e30)}
        (folder / "small.toml").write_text((STUDY + more).format(seeds=seeds, **arms))
        return folder / "small.toml"

    return write


@pytest.fixture(scope="module")
def finished(tmp_path_factory, write_study):
    """A sweep on two workers in which one arm of three fails, and what it returned."""
    home = tmp_path_factory.mktemp("une étude")
    study = write_study(home, [0, 1], DIVERGES)
    with pytest.warns(RepdiagWarning, match="NaN"):
        analysis = repdiag.sweep(study, out=home / "out", report=home / "published", workers=2)
    return home, analysis


def rows(folder, seed):
    """The cells of runs.csv for one seed, digit for digit. Another seed's AUCs may add empty columns."""
    with open(folder / "runs.csv", newline="") as file:
        found = [row for row in csv.DictReader(file) if row["seed"] == str(seed)]
    assert len(found) == 2
    return [{name: cell for name, cell in row.items() if cell} for row in found]


def under_way(out):
    """Wait until the long run is a third through its steps, and return its folder."""
    deadline = time.monotonic() + 180
    while not (found := list(out.glob("*steps=60*/codes-*-000020.safetensors"))):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found[0].parent


def test_the_table_holds_each_runs_own_figures(finished):
    home, _ = finished
    table = read_table(home / "out" / "runs.csv")
    assert list(table.columns[:3]) == ["run", "arm", "seed"]
    assert table[["arm", "seed"]].values.tolist() == [["long", 0], ["long", 1], ["short", 0], ["short", 1]]
    assert not {"device", "data_dir"} & set(table.columns)
    assert table["he"].nunique() == 4
    for row in table.itertuples():
        run = repdiag.load(home / "out" / row.run)
        assert (row.steps, row.he_reg) == (run.config["steps"], run.config["he_reg"])
        assert row.he == run.summary["diagnostics"]["he"]
        assert row.seen_exact == run.summary["outcomes"]["seen_exact"]
        assert run.manifest.threads == 1


def test_failed_runs_are_named_in_the_report(finished):
    _, analysis = finished
    problems = analysis.summary["problems"]
    assert len(problems) == 2
    for name, reason in problems.items():
        assert "learning_rate" in name
        assert "NaN" in reason
        assert name in analysis.report.read_text()


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize("source", ["published", "out"])
def test_analyze_makes_the_same_report_with_or_without_the_runs(finished, tmp_path, source):
    home, analysis = finished
    assert {path.suffix for path in (home / "published").iterdir()} == {".md", ".csv", ".json", ".png"}
    again = repdiag.analyze(home / source, out=tmp_path)
    assert again.sentences == analysis.sentences
    for path in (home / "published").iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()
        assert home.name.encode() not in path.read_bytes()
        assert str(home.parent).encode() not in path.read_bytes()


def test_a_dry_run_says_what_is_done_and_writes_nothing(finished, write_study, tmp_path, capsys, monkeypatch):
    home, _ = finished
    monkeypatch.chdir(tmp_path)
    study = str(write_study(tmp_path, [1, 2], DIVERGES))
    assert main(["sweep", study, "--dry-run", "--json", "--out", str(home / "out")]) == 0
    statuses = [run["status"] for run in json.loads(capsys.readouterr().out)["runs"]]
    assert statuses == ["done", "new", "done", "new", "failed", "new"]
    assert main(["sweep", study, "--dry-run"]) == 0
    assert capsys.readouterr().out.endswith("Runs in runs/small: 6 new.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["small.toml"]


def test_a_repeat_trains_nothing_and_a_damaged_run_gives_status_1(
    finished, write_study, tmp_path, capsys, monkeypatch
):
    out, published = tmp_path / "out", tmp_path / "published"
    shutil.copytree(finished[0] / "out", out)
    shutil.copytree(finished[0] / "published", published)
    with open(published / "README.md", "a") as readme:
        readme.write("\n![old](scatter-9.png)\n")
    for name in ("scatter-9.png", "mine.png"):
        (published / name).touch()
    monkeypatch.setattr("repdiag.runs.executors.local._Worker", None)
    command = ["sweep", str(write_study(tmp_path, [0])), "--out", str(out), "--json"]
    assert main([*command, "--report", str(published)]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["n_runs"] == 2
    assert "not in the study were left out: 4" in printed.err
    assert not (published / "scatter-9.png").exists()
    assert (published / "mine.png").exists()

    (damaged,) = out.glob("*steps=60*seed=0/history.jsonl")
    damaged.write_text("")
    assert main(command) == 1
    assert list(json.loads(capsys.readouterr().out)["problems"]) == [damaged.parent.name]


def test_sigterm_saves_and_one_worker_resumes_to_the_figures_of_two(finished, write_study, tmp_path):
    study, out = write_study(tmp_path, [0]), tmp_path / "out"
    command = [sys.executable, "-m", "repdiag", "sweep", study, "--out", out, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        run = under_way(out)
        process.terminate()
        assert "repeat the same command" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert json.loads((run / "run.json").read_text())["status"] == "training"
    assert (run / "resume.safetensors").exists()
    repdiag.sweep(study, out=out, workers=1, progress=False)
    assert rows(out, 0) == rows(finished[0] / "out", 0)


def test_mistakes_are_refused_before_anything_runs(write_study, tmp_path):
    study, out = write_study(tmp_path, [0]), tmp_path / "out"
    (tmp_path / "README.md").write_text("mine")
    for options, message in [
        ({"workers": 0}, "1 or more"),
        ({"executor": "slrum"}, "Did you mean 'slurm'"),
        ({"report": tmp_path}, "would be replaced"),
        ({"report": study}, "is a file"),
        ({"report": out}, "Publish the report in another"),
    ]:
        with pytest.raises(InputError, match=message):
            repdiag.sweep(study, out=out, **options)
    assert not out.exists()
    with exclusive(out), pytest.raises(InputError, match="Another repdiag command"):
        repdiag.sweep(study, out=out)


def test_workers_start_before_the_slow_libraries_load(tmp_path):
    program = f"""
import sys, repdiag.workflows.study.sweep as module
slow = {{"pandas", "scipy", "torch"}}
module.run_locally = lambda *_, **__: sys.exit(sorted(slow & sys.modules.keys()) or 7)
module.sweep({{"seeds": [0], "config": {{"device": "cpu"}}}}, out={str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 7


@pytest.mark.slurm
def test_slurm_gives_the_local_figures_even_after_a_requeue(finished, write_study, tmp_path):
    study, out = write_study(tmp_path, [1]), tmp_path / "out"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(repdiag.sweep, study, out=out, executor="slurm")
        run = under_way(out)
        number = json.loads((out / "slurm" / "submitted.json").read_text())[run.name]
        subprocess.run(["scontrol", "requeue", number], check=True)  # as pre-emption does
        assert waiting.result().summary["problems"] == {}
    assert (out / "slurm" / f"{number}_0_log.out").read_text().count("Starting with JobEnvironment") == 2
    assert rows(out, 1) == rows(finished[0] / "out", 1)
