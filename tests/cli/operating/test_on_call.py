import getpass

import pytest

from earmark._feed import read_topic
from earmark_cli.operating import connect, resolve
from earmark_cli.terminal import safe
from earmark_schemas.commands import CloseBudget, CreateBudget, OpenTask, Reserve
from earmark_schemas.errors import EarmarkError
from tests.cli.operating.desk import DOLLAR, Desk

TEAMS = {
    "limits": "100/month",
    "budgets": {
        "a": {"limits": ["60/month", "50/hour"], "guarantee": "20", "protected": {"validation": "5"}},
        "b": {"limits": "60/month"},
    },
}


def found(desk, path):
    with connect(desk.target) as link:
        return resolve(link, desk.id(path)).node_id.replace(desk.root, "ROOT")


def test_unseen_characters_are_shown_and_other_text_is_left():
    assert safe("é 日本 [red]\x1b[2J\n\u202e\x9b") == "é 日本 [red]\\x1b[2J\\n\\u202e\\x9b"


def test_a_path_means_a_tasks_latest_run(desk):
    desk.apply(TEAMS)
    for run in range(1, 7):
        node_id = desk.send(OpenTask, path="ROOT/a/job").node_id
        expected = "ROOT/a/job" + (f"//{run}" if run > 1 else "")
        desk.send(OpenTask, path="ROOT/a/job/step")
        assert (found(desk, "ROOT/a/job"), found(desk, "ROOT/a/job/step/")) == (expected, f"{expected}/step")
        desk.send(CloseBudget, node_id=node_id)
        assert found(desk, "ROOT/a/job") == expected
    assert found(desk, "ROOT/a/job//2/step") == "ROOT/a/job//2/step"


def test_budgets_with_any_id_can_be_reached(tmp_path, capsys):
    desk = Desk(tmp_path / "ledger", "org/eu", tmp_path, capsys)
    desk.send(CreateBudget, node_id="ROOT")
    for node_id, parent_id in ("team", "ROOT"), ("x:1/2", "team"), ("ROOT/odd/one", "team"), ("/lead/", "team"):
        desk.send(CreateBudget, node_id=node_id, parent_id=parent_id)
    desk.send(OpenTask, path="task", parent_id="team")
    assert found(desk, "ROOT/team/task") == "team/task"
    shown = desk.ok("status", "--json").records
    assert [found(desk, line["path"]) for line in shown] == [line["node_id"] for line in shown]
    assert len(shown) == 6
    with pytest.raises(EarmarkError, match="There is no budget 'org/eu/nobody'"):
        found(desk, "ROOT/nobody")


def test_an_incident_from_first_refusal_to_closing_is_on_the_record(either_desk):
    desk = either_desk
    desk.apply(TEAMS)
    assert desk.commit("ROOT/a", 52).code == "LIMIT_EXCEEDED"
    raised = desk.ok("set-limit", "ROOT/a", "$58/hour", "--actor=ada", "--note=launch")
    assert raised.out == "ROOT/a: $50/hour -> $58/hour. Still in force: $60/month.\n"
    desk.spend("ROOT/a", 52)
    desk.ok("freeze", "ROOT", "-m", "loop")
    assert desk.commit("ROOT/b", 1).code == "BUDGET_FROZEN"
    assert "until ROOT is unfrozen" in desk.ok("unfreeze", "ROOT/b", "--actor=bob").out
    desk.ok("unfreeze", "ROOT", "--actor=bob")
    desk.ok("reallocate", "ROOT/b", "ROOT/a", "10/month", "--actor=eve")
    assert desk.budget("ROOT/a").settings.period_limits["MONTH"] == {"MONEY": 70 * DOLLAR}
    desk.finish(desk.commit("ROOT/b", 1), 2)
    assert "earmark reinstate ROOT agent/llm" in desk.ok("status", "ROOT/b").out
    assert "These are: agent/llm" in desk.run("reinstate", "ROOT", "agent/lm").err
    desk.ok("reinstate", "ROOT", "agent/llm", "--actor=kim")
    assert desk.commit("ROOT/b", 1).code == "OK"
    assert "--yes" in desk.run("close", "ROOT/b").err
    assert desk.ok("close", "ROOT/b", "--yes", "--json", "--actor=lee").records[0]["code"] == "OK"
    assert "closed already" in desk.ok("close", "ROOT/b").out
    events = [record.message for record in read_topic(desk.target, "ledger", root_id=desk.root)][3:]
    assert [(event.actor, event.note) for event in events if hasattr(event, "actor")] == [
        ("ada", "launch"),
        (getpass.getuser(), "loop"),
        *((actor, None) for actor in ("bob", "bob", "eve", "kim", "lee")),
    ]


def test_limits_on_any_resource_are_set_and_removed(desk):
    desk.apply(TEAMS | {"resources": ["Gpu"]})
    desk.ok("set-limit", "ROOT/b", "1,000", "-r", "model-calls")
    desk.ok("set-limit", "ROOT/b", "0/day", "-r", "gpu")
    desk.ok("set-limit", "ROOT/b", "None/month")
    settings = desk.budget("ROOT/b").settings
    assert (settings.limits, settings.period_limits) == ({"MODEL_CALLS": 1000}, {"DAY": {"Gpu": 0}})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["set-limit", "ROOT/a", "1/month"], "LIMIT_EXCEEDED"),
        (["set-limit", "ROOT/b", "00/hour"], "single quotes"),
        (["set-limit", "ROOT/b", "none"], "no money lifetime limit to remove. Still in force: $60/month"),
        (["set-limit", "ROOT/b", "5", "-r", "tool_cals"], "Did you mean 'TOOL_CALLS'?"),
        (["reallocate", "ROOT/a", "ROOT/b", "5"], "no lifetime limit"),
        (["freeze", "ROOT/c"], "There is no budget 'ROOT/c'"),
        (["freeze", "ROOT", "--actor="], "actor"),
        (["status", ""], "There is no budget"),
        (["status", "x" * 600], "512"),
    ],
)
def test_a_mistake_changes_nothing_and_exits_with_its_cause(desk, arguments, cause):
    desk.apply(TEAMS)
    refused = desk.run(*arguments)
    assert refused.status == 1 and cause in refused.err
    assert desk.budget("ROOT").events == 3


def test_a_refusal_in_json_is_the_decision(desk):
    desk.apply(TEAMS)
    refused = desk.run("set-limit", "ROOT/a", "1/month", "--json")
    assert (refused.status, refused.records[0]["held"]) == (1, 20 * DOLLAR)


def test_holds_account_for_everything_that_status_shows_as_held(either_desk):
    desk = either_desk
    desk.apply(TEAMS)
    for task in "job", "done":
        desk.send(OpenTask, path=f"ROOT/b/{task}")
    desk.commit("ROOT/a", 2, attempt_id="running")
    desk.finish(desk.commit("ROOT/b/job", 3, attempt_id="unreported"))
    desk.send(Reserve, reservation_id="later", node_id="ROOT/b", amounts={"MONEY": 4 * DOLLAR}, kind="SOFT")
    desk.commit("ROOT/b/done", 6)
    desk.ok("close", "ROOT/b/done", "--yes")
    holds = desk.ok("holds", "ROOT", "--json").records
    assert [(hold["path"], hold["kind"], hold["hold_id"], hold["amounts"]["MONEY"] // DOLLAR) for hold in holds] == [
        ("ROOT/a", "RUNNING", "running", 2),
        ("ROOT/a", "GUARANTEE", None, 13),
        ("ROOT/a", "PROTECTED", None, 5),
        ("ROOT/b", "SOFT_RESERVATION", "later", 4),
        ("ROOT/b/job", "AWAITING_COST", "unreported", 3),
        ("ROOT/b", "IN_CLOSED_BUDGETS", None, 6),
    ]
    first = desk.ok("holds", "ROOT", "--limit=1")
    assert first.out.splitlines()[1].split()[:3] == ["ROOT/a", "running", "$2"]
    assert "more than 1" in first.err
