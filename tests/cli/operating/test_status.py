import json
import re
import runpy
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from earmark._link import Link
from earmark_cli.operating import connect, new_id
from earmark_cli.tree import Use, bar
from earmark_schemas.commands import CreateBudget, OpenTask
from tests.workers import COMMAND, flags

PROJECT = Path(__file__).parents[3]


def open_tasks(desk, parent, count):
    with connect(desk.target) as link:
        tasks = [OpenTask(id=new_id(), root_id=desk.root, path=desk.id(f"{parent}/{n:04}")) for n in range(count)]
        assert all(answer.result().code == "OK" for answer in [link.submit(task) for task in tasks])


def test_each_limit_has_a_row_of_spent_held_protected_and_free(either_desk, monkeypatch):
    desk = either_desk
    monkeypatch.setenv("COLUMNS", "40")
    team = {"limits": {"money": ["80/month", "40/hour"], "concurrency": "2"}, "protected": {"validation": "10"}}
    desk.apply({"budgets": {"team": team | {"budgets": {"[red]a": {}}}, "other": {}}})
    desk.spend("ROOT/team/[red]a", 20)
    desk.commit("ROOT/team", 10)
    desk.ok("freeze", "ROOT/other")
    rows = [re.split(" {2,}", line.strip()) for line in desk.ok("status", "ROOT").out.splitlines()]
    assert rows == [
        ["BUDGET", "LIMIT", "█ SPENT", "▓ HELD", "▒ PROTECTED", "· FREE"],
        ["ROOT", "none", "$20.00", "$10.00", "$10.00", "-"],
        ["├─ other frozen", "none", "$0.00", "$0.00", "$0.00", "-"],
        ["└─ team", "$80/month", "██▓▒····", "$20.00", "$10.00", "$10.00", "$40.00"],
        ["│", "$40/hour", "████▓▓▒▒", "$20.00", "$10.00", "$10.00", "$0.00"],
        ["│", "2 concurrency", "▓▓▓▓····", "0", "1", "0", "1"],
        ["└─ [red]a", "none", "$20.00", "$0.00", "$0.00", "-"],
    ]


def test_room_that_an_ancestor_lacks_is_pointed_out(desk):
    desk.apply({"limits": "5", "budgets": {"a": {"limits": "5"}, "b": {"limits": "5"}}})
    desk.spend("ROOT/a", 5)
    assert "a budget above has no money left" in desk.ok("status", "ROOT/b").out
    assert "above" not in desk.ok("status", "ROOT/a").out


@pytest.mark.parametrize(
    ("use", "drawn"),
    [
        (Use(0, 0, 0, 5), "········"),
        (Use(10**18, 0, 0, 1), "███████·"),
        (Use(1, 1, 1, 10**18), "█▓▒·····"),
        (Use(12, 0, 0, -2), "████████"),
        (Use(0, 0, 0, 0), "        "),
    ],
)
def test_a_bar_keeps_its_length_and_hides_no_part(use, drawn):
    assert bar(use, 8).plain == drawn


def test_a_name_cannot_write_to_the_terminal(desk):
    desk.apply({})
    desk.send(OpenTask, path="ROOT/a\x1b[2J\nb")
    desk.commit("ROOT/a\x1b[2J\nb", 1, executor_id="\u202eme")
    for verb in "status", "holds":
        out = desk.ok(verb).out
        assert "a\\x1b[2J\\nb" in out and "\x1b" not in out and "\u202e" not in out


def test_the_hints_lead_through_every_page(desk):
    desk.apply({"budgets": {"a": {}}})
    open_tasks(desk, "ROOT/a", 120)
    seen, arguments = [], ["status"]
    while arguments:
        out = desk.ok(*arguments).out
        seen += re.findall(r"─ (\d{4}) ", out)
        arguments = shlex.split(out.partition("More: earmark ")[2])
    assert seen == [f"{n:04}" for n in range(120)]


def test_work_follows_what_is_shown_and_a_large_family_does_not_crowd_out_a_small_one(desk, monkeypatch):
    desk.apply({"budgets": {"large": {}, "small": {}}})
    open_tasks(desk, "ROOT/large", 1200)
    open_tasks(desk, "ROOT/small", 3)
    assert len(desk.ok("status", "ROOT/large", "--limit=2000", "--json").records) == 1201
    assert [line["type"] for line in desk.ok("status", "ROOT", "--depth=0", "--json").records] == ["BUDGET", "MORE"]
    sent, submit = [], Link.submit
    monkeypatch.setattr(Link, "submit", lambda *given: sent.append(given[1]) or submit(*given))
    lines = desk.ok("status", "ROOT", "--limit=12", "--json").records
    assert sum(line["path"].startswith("ROOT/small/") for line in lines) == 3
    assert {"type": "MORE", "path": "ROOT/large", "after": "ROOT/large/0006"} in lines
    assert sum(getattr(command, "limit", 1) for command in sent) < 25


def test_roots_from_every_partition_are_listed_in_order_and_paged(either_desk):
    desk = either_desk
    names = [f"{desk.root}-{n}" for n in range(8)]
    with connect(desk.target) as link:
        for answer in [link.submit(CreateBudget(id=new_id(), root_id=name, node_id=name)) for name in names]:
            assert answer.result().code == "OK"
    *shown, more = desk.ok("status", "--after=ROOT-0", "--limit=6", "--json").records
    assert [line["path"] for line in shown] == [f"ROOT-{n}" for n in range(1, 7)]
    assert more == {"type": "MORE", "path": None, "after": "ROOT-6"}


def test_an_empty_ledger_says_how_to_start_and_is_not_created(desk):
    assert "earmark init" in desk.ok("status").out
    assert desk.ok("holds").out == "Nothing is held.\n"
    assert not desk.target.exists()


def test_watch_follows_changes_until_interrupted(desk):
    desk.apply({})
    command = [*COMMAND, "status", "--watch", "--json", *flags(desk.target)]
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    hearing = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **hearing) as watcher:
        try:
            states = (json.loads(line)["state"] for line in watcher.stdout)
            assert next(states) == "OPEN"
            desk.ok("freeze", "ROOT")
            assert "FROZEN" in states
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait(60) == 0
        finally:
            watcher.kill()


def test_the_readmes_picture_is_todays_output_and_loads_nothing():
    picture = runpy.run_path(str(PROJECT / "docs/draw_status.py"))["draw"]()
    committed = (PROJECT / "docs/status.svg").read_text()
    # Not the figures, since an hour may end while it is drawn.
    words = [re.findall("[A-Za-z_]+", "".join(re.findall(">([^<]*)</text>", svg))) for svg in (picture, committed)]
    assert words[0] == words[1], "Run python docs/draw_status.py"
    assert re.findall(r"\w+://[^\"]*", committed) == ["http://www.w3.org/2000/svg"]
