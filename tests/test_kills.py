import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "experiments" / "faults" / "kill_and_resume.py"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and waitid")
def test_killed_commands_resume_to_the_same_bytes():
    command = [sys.executable, SCRIPT, "--train-rounds", "1", "--sweep-rounds", "1", "--sweep-runs", "1"]
    command += ["--seed", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result["command"] for result in results] == ["train", "sweep"]
    for result in results:
        assert result["kills"] >= 3
        assert result["files_compared"] >= 14
        assert result["differing"] == []
