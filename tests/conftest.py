import os

os.environ.setdefault("MPLBACKEND", "Agg")
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402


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
