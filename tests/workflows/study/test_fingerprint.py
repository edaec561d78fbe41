import functools

import pytest

from repdiag.workflows.study.fingerprint import fingerprint

NOTEBOOK = """
RATE, UNUSED = 0.1, 1

class Model:
    def width(self):
        return 32

def helper(steps=10):
    return [Model() for _ in range(steps)]

def train(config, out):  # a remark
    return helper(), RATE
"""


def of_notebook(text, **options):
    names = {"__name__": "notebook"}
    exec(text, names)
    return fingerprint(functools.partial(names["train"], **options), [])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("0.1", "0.2", True),
        ("32", "64", True),
        ("steps=10", "steps=20", True),
        ("helper(), RATE", "RATE, helper()", True),
        (", 1\n", ", 2\n\n\n", False),
        ("a remark", "another", False),
    ],
)
def test_a_function_is_known_by_all_that_it_uses(old, new, counts):
    assert (of_notebook(NOTEBOOK.replace(old, new)) != of_notebook(NOTEBOOK)) == counts
    assert of_notebook(NOTEBOOK, out=1) != of_notebook(NOTEBOOK, out=2)


@pytest.mark.parametrize(
    ("file", "added", "counts"),
    [
        ("lab/task.py", "RATE = 2", True),
        ("lab/model.py", "WIDTH = 2", True),
        ("data.py", "ROWS = 2", True),
        ("lab/plots.py", "COLOUR = 2", False),
        ("lab/task.py", "# a remark", False),
        ("lab/task.py", "if __name__ == '__main__': sweep()", False),
    ],
)
def test_a_named_function_is_known_by_its_module_and_what_that_imports(tmp_path, file, added, counts):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/task.py").write_text("from . import model\nimport torch\n")
    (tmp_path / "lab/model.py").write_text("def load():\n    from data import rows\n")
    (tmp_path / "data.py").touch()
    before = fingerprint("lab.task:train", [str(tmp_path)])
    with open(tmp_path / file, "a") as source:
        print(added, file=source)
    assert (fingerprint("lab.task:train", [str(tmp_path)]) != before) == counts
