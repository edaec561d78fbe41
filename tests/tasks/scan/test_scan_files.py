import json
import shutil

import pytest

import repdiag
from repdiag import InputError, RepdiagWarning
from repdiag.cli.main import main
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.files import as_text, read_split
from repdiag.tasks.scan.splits import make_split

TRAIN = "IN: jump twice OUT: I_JUMP I_JUMP\nIN: walk OUT: I_WALK\n"
TEST = "IN: walk twice OUT: I_WALK I_WALK\n"


def write(folder, train, test=TEST):
    folder.mkdir(exist_ok=True)
    for name, content in (("train.txt", train), ("test.txt", test)):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "train.txt", folder / "test.txt"


@pytest.mark.parametrize(
    "content",
    [
        TRAIN.encode("utf-8-sig"),
        TRAIN.encode("utf-16"),
        TRAIN.replace("\n", "\r\n"),
        TRAIN.replace("\n", "\r"),
        "\n" + TRAIN.replace(" ", " \t").replace("\n", "\n\n").rstrip(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    train, test = read_split(*write(tmp_path / "mes données", content))
    assert (as_text(train), as_text(test)) == (TRAIN, TEST)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"look OUT: I_LOOK", "must start with IN:"),
        (b"IN: look I_LOOK", "have one OUT:"),
        (b"IN: look OUT: I_LOOK IN: run OUT: I_RUN", "have one OUT:"),
        (b"IN: OUT: I_LOOK", "command is empty"),
        (b"IN: look OUT:", "no actions"),
        (b"IN: look OUT: I_LOOK\0", "NUL"),
        (b"IN: walk OUT: I_RUN", "other actions on line 2"),
        (b"IN: look OUT:" + b" I_LOOK" * 1024, "limit is 1024"),
    ],
    ids=range(8),
)
def test_an_error_gives_the_line_number(tmp_path, line, message):
    with pytest.raises(InputError, match=f"train.txt, line 4: .*{message}"):
        read_split(*write(tmp_path, TRAIN.encode() + b"\r\n" + line))


def test_empty_missing_and_overlapping_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="has no commands"):
        read_split(*write(tmp_path, "\n"))
    with pytest.raises(InputError, match=r"Cannot read .*train\.txt"):
        Config.parse({"data_dir": tmp_path / "nowhere"})
    with pytest.raises(InputError, match=r"test\.txt, line 2: 'walk' is also on line 2 of"):
        read_split(*write(tmp_path, TRAIN, TEST + "IN: walk OUT: I_WALK"))


def test_a_run_on_files_is_defined_by_their_content_and_not_their_place(tmp_path, tiny):
    split = make_split(Config.parse(tiny))
    train_file, _ = write(tmp_path / "here", as_text(split.train), as_text(split.test))
    options = {key: tiny[key] for key in tiny if key != "commands"} | {
        "out": tmp_path / "run",
        "progress": False,
    }
    run = repdiag.train(data_dir=tmp_path / "here", **options)
    assert (run.config["grammar"], int(run.codes().heldout.sum())) == ("files", 10)

    shutil.copytree(tmp_path / "here", tmp_path / "there")
    moved = {"train_file": tmp_path / "there/train.txt", "test_file": tmp_path / "there/test.txt"}
    assert repdiag.train(**moved, **options).evaluation().outcomes == run.evaluation().outcomes
    train_file.write_text(as_text(split.train[:-1]))
    with pytest.raises(InputError, match="files_checksum"):
        repdiag.train(data_dir=tmp_path / "here", **options)


def test_files_without_compositions_or_with_new_words(tmp_path, make_task):
    write(tmp_path, "IN: walk OUT: I_WALK")
    with pytest.raises(InputError, match="no composition to measure"):
        make_task(data_dir=tmp_path, commands=6000)
    write(tmp_path, TRAIN, "IN: jump twice and hop OUT: I_JUMP I_JUMP I_HOP")
    with pytest.warns(RepdiagWarning, match="'I_HOP', 'and', 'hop'"):
        make_task(data_dir=tmp_path, commands=6000)


def test_export_writes_all_commands(tmp_path, capsys):
    assert main(["export", "scan", "--out", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "files": [{"path": str(tmp_path / "tasks.txt"), "lines": 20_910}]
    }
    assert "IN: jump twice OUT: I_JUMP I_JUMP" in (tmp_path / "tasks.txt").read_text().splitlines()


def test_an_exported_split_is_the_one_that_train_uses_and_is_not_overwritten(tmp_path, capsys):
    command = ["export", "scan", "--split", "simple", "--out", str(tmp_path), "--seed"]
    assert main([*command, "3"]) == 0
    assert main([*command, "4"]) == 2
    assert "exists, with other content" in capsys.readouterr().err
    split = make_split(Config.parse({"grammar": "full", "seed": 3}))
    assert read_split(tmp_path / "train.txt", tmp_path / "test.txt") == (split.train, split.test)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["scan", "--split", "addjump"], "'add-jump'"), (["relational"], "'scan'")]
)
def test_export_explains_a_mistake(tmp_path, capsys, arguments, message):
    assert main(["export", *arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.filterwarnings("ignore::repdiag.RepdiagWarning")
@pytest.mark.parametrize("ablate", [(), ("layer0",)])
def test_files_too_small_to_measure_still_give_a_report(tmp_path, ablate):
    write(tmp_path, TRAIN)
    options = {"layers": 1, "steps": 2, "snapshots": 2, "ablate": ablate, "progress": False}
    run = repdiag.train(task="scan", data_dir=tmp_path, out=tmp_path / "run", **options)
    repdiag.analyze(run)
    assert run.summary["diagnostics"]["he"] is None
    assert "Not measured" in (tmp_path / "run/report.html").read_text()


def test_a_leak_is_found_however_its_accents_are_stored(tmp_path):
    (tmp_path / "train.txt").write_text("IN: caf\u00e9 twice OUT: A A\n", encoding="utf-8")
    (tmp_path / "test.txt").write_text("IN: cafe\u0301 twice OUT: A A\n", encoding="utf-8")
    with pytest.raises(InputError, match="is also on line 1"):
        read_split(tmp_path / "train.txt", tmp_path / "test.txt")


ROWS = "jump twice\tI_JUMP I_JUMP\tin_distribution\nwalk\tI_WALK\tprimitive\n"


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "Input\tOutput\tkind\n" + ROWS,
        "My pairs\n\nsentence\tlogical form\tkind\n" + ROWS.replace("\n", "\r\n"),
        "id,target,source\n1,I_JUMP I_JUMP,jump twice\nid,target,source\n2,I_WALK,walk\n",
        ROWS.encode("utf-16"),
    ],
    ids=["no header", "header", "title", "joined csv files", "utf-16"],
)
def test_tables_give_the_same_pairs_as_scan_s_lines(tmp_path, content):
    train, _ = read_split(*write(tmp_path, content))
    assert as_text(train) == TRAIN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("utterance\tmeaning\tkind\n" + ROWS, "line 1: 'utterance' and 'meaning' may be a pair or a header"),
        (ROWS + "look\t\tprimitive\n", "line 3: .*there are no actions"),
        (ROWS + "look I_LOOK\n", "line 3: it has 1 cells, not 3"),
        (ROWS + "look\ttwice\tI_LOOK I_LOOK\tkind\n", "line 3: it has 4 cells, not 3"),
    ],
)
def test_a_table_that_is_ambiguous_or_broken_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_split(*write(tmp_path, content))
