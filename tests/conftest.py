import os
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "Agg")
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402

# The files that take over five seconds, which `make test-fast` leaves out
SLOW = [
    "callbacks/test_trainers.py",
    "diagnostics/factors/test_cell_accuracy.py",
    "diagnostics/he/test_coverage.py",
    "diagnostics/he/test_wide.py",
    "diagnostics/probes/test_intervals.py",
    "diagnostics/probes/test_probe.py",
    "instrument/test_pretrained.py",
    "instrument/test_zoo.py",
    "instrument/test_zoo_interventions.py",
    "release/test_program.py",
    "release/test_stored_runs.py",
    "report/explorer/test_browser.py",
    "report/study/test_study_report.py",
    "report/test_export.py",
    "report/test_pages.py",
    "report/test_site.py",
    "runs/executors/test_local.py",
    "runs/test_locks.py",
    "stats/table/test_runs.py",
    "stats/test_regress.py",
    "tasks/grid/test_grid_task.py",
    "tasks/relational/test_outcomes.py",
    "tasks/relational/test_relations.py",
    "tasks/relational/test_steps.py",
    "tasks/scan/test_scan_files.py",
    "tasks/scan/test_scan_task.py",
    "test_docs.py",
    "test_kills.py",
    "test_notebooks.py",
    "test_own_experiment.py",
    "workflows/measure/test_engine.py",
    "workflows/pretrained/test_command.py",
    "workflows/study/test_cheaper.py",
    "workflows/study/test_function.py",
    "workflows/study/test_publish.py",
    "workflows/study/test_sweep.py",
    "workflows/test_analyze.py",
    "workflows/test_explore.py",
    "workflows/test_train.py",
    "workflows/tracking/test_random_trainings.py",
    "workflows/tracking/test_tracker.py",
]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or write the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPDIAG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def blank_figures(monkeypatch):
    """Build figures but do not render them, which is most of a report's time."""
    monkeypatch.setattr("repdiag.report.canvas.FigureCanvasAgg.print_to_buffer", lambda _: (bytes(4), (1, 1)))


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    slow = {Path(__file__).parent / name for name in SLOW}
    assert all(path.exists() for path in slow), "SLOW names a file that is gone"
    for item in items:
        if item.path in slow:
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
    if item.get_closest_marker("slurm") and os.environ.get("REPDIAG_TEST_SLURM") != "1":
        pytest.skip("set REPDIAG_TEST_SLURM=1 to test against a running Slurm")


@pytest.fixture(scope="session")
def tiny_options():
    """Options for a relational run that takes a second or two and learns next to nothing."""
    return {"judge_steps": 5, "weaver_steps": 5, "steps": 4, "snapshots": 3, "samples": 8, "device": "cpu"}


@pytest.fixture(scope="session")
def tiny_flags(tiny_options):
    return [
        text for name, value in tiny_options.items() for text in ("--" + name.replace("_", "-"), str(value))
    ]


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, tiny_options):
    """A finished relational run, shared between tests: copy it before changing it."""
    import repdiag

    return repdiag.train(
        out=tmp_path_factory.mktemp("tiny") / "run", he_reg=0.1, progress=False, **tiny_options
    )
