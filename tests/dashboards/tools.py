"""The committed dashboards as Grafana would read them, and the programs that check them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

REPOSITORY = Path(__file__).parents[2]
FOLDER = REPOSITORY / "dashboards"
BOARDS = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("json/*.json"))]
PANELS = {panel["title"]: panel for board in BOARDS for panel in board["panels"]}
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        # In CI a skip would pass for success.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"This needs {' and '.join(missing)}. On Debian, `.ci/run install` installs what is missing.")


def promtool(*arguments, input=None):
    require("promtool")
    done = subprocess.run(["promtool", *map(str, arguments)], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def rule_test(folder, *cases):
    """Each case has `input_series` as a mapping, with a sample each minute unless it says otherwise."""
    tests = [
        {
            "interval": "1m",
            **case,
            "input_series": [{"series": s, "values": v} for s, v in case["input_series"].items()],
        }
        for case in cases
    ]
    file = folder / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}))
    promtool("test", "rules", file)


def expand(expression, **variables):
    """Fill in variables. A list is a choice from a menu, escaped as Grafana's Prometheus data source does it."""

    def escaped(value):
        return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value.replace("\\", "\\" * 4))

    def fill(found):
        value = (dict.fromkeys(["job", "instance", "root", "budget"], ".+") | variables)[found[1]]
        return f"({'|'.join(map(escaped, value))})" if isinstance(value, list) else value

    return re.sub(r"\$(?:__)?(\w+)", fill, expression)


def query_of(title, **variables):
    [target] = PANELS[title]["targets"]
    return expand(target["expr"], **variables)
