import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.nemesis import KINDS


@pytest.mark.timeout(600)
def test_one_fault_of_each_kind_breaks_nothing(java):
    command = [sys.executable, "-m", "tests.faults", "--seed=1", "--seconds=0", "--each=1", "--rate=200"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for counted in *KINDS, "measured settlements", "conservative settlements", "refusals", "stores compared":
        assert re.search(rf"^  {counted}: [1-9]", run.stdout, re.MULTILINE), run.stdout
