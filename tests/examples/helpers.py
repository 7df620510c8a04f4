import os
import shutil
import subprocess
from pathlib import Path

import pytest

from earmark import Policy
from tests.workers import eventually, url

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = Policy(settlement_window_seconds=0.1, corrections="MANUAL")


def environment(cluster, **more):
    return os.environ | {"EARMARK_URL": url(cluster), "EARMARK_PREFIX": cluster.prefix} | more


def built(name, tmp_path_factory, tools, *commands):
    """A copy of an example, built outside the checkout."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip  # In CI a skip would pass for success.
        give_up(f"The example {name} needs {' and '.join(missing)} on the PATH.")
    folder = tmp_path_factory.mktemp("example") / name
    leftovers = shutil.ignore_patterns("node_modules", "package-lock.json", "dist", "target")
    shutil.copytree(EXAMPLES / name, folder, ignore=leftovers)
    for command in commands:
        ran = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
    return folder


def charge_in_every_way(budgets, root):
    """A measured and a conservative settlement, a correction and an adjustment, which come to $1.115."""
    budget = budgets.create(root, policy=QUICK)
    with budgets.task(f"{root}/ticket") as task:
        with task.attempt("ocr", money="$0.02") as measured:
            measured.report(money="$0.015")
        with task.attempt("render", money="$0.25"):
            pass
    eventually(lambda: budget.balance().committed == 0)
    budget.correct(measured.id, money="$0.005")
    budget.adjust(money="$0.86", note="An invoice's difference")
    return budget
