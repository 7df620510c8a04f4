import io
import random
from contextlib import closing

import pytest

import earmark
from earmark._feed import read_topic
from earmark_cli.budget_file import NO_CHANGES, recent
from earmark_cli.budget_file.planning import compare
from earmark_cli.budget_file.reading import read
from earmark_cli.budget_file.steps import steps_of
from earmark_cli.operating import ask_all, connect, look_up_all, new_id
from earmark_reducer.local import LocalReader, now_millis
from earmark_schemas.commands import CreateBudget, OpenTask, Release, UpdateBudget
from earmark_schemas.events import BudgetCreated, BudgetUpdated
from tests.cli.operating.desk import DOLLAR
from tests.workers import earmark as command


def teams(a=None, b=None, **root):
    return {
        "limits": "100/month",
        **root,
        "budgets": {"a": a or {"limits": "60/month"}, "b": b or {"limits": "60/month"}},
    }


def by_hand(desk, settings):
    plan = desk.ok("plan", desk.write(settings), "--json").records
    changes = ((record["node_id"], change) for record in plan for change in record["changes"])
    return {(node, each["section"]): each["by_hand"] and each["by_hand"]["actor"] for node, each in changes}


class Terminal(io.StringIO):
    """On which the user types after `meanwhile` has happened."""

    def __init__(self, typed, meanwhile=lambda: None):
        super().__init__(typed)
        self._meanwhile = meanwhile

    def isatty(self):
        return True

    def readline(self):
        self._meanwhile()
        return super().readline()


def test_a_new_user_applies_the_first_file_and_runs_an_agent_under_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EARMARK_URL", "file:ledger")
    assert command("init").returncode == 0
    assert command("apply", input="").stdout.endswith("Applied: 4 created.\n")
    with earmark.connect() as budgets, budgets.task("acme/support/ticket-81") as task:
        with task.attempt("search", money="$0.02") as attempt:
            attempt.report(money="$0.01")
        with pytest.raises(earmark.OverBudget), task.attempt("search", money="$25"):
            pass
    [charge] = [record.message for record in read_topic(tmp_path / "ledger", "settled")]
    assert charge.labels["team"] == "support"
    assert command("apply", input="").stdout == f"{NO_CHANGES}\n"


def test_init_never_overwrites(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("mine")
    assert "exists" in command("init", file).stderr
    assert file.read_text() == "mine"


def test_plan_changes_nothing_and_apply_does_it_once_and_says_who_and_why(either_desk):
    desk = either_desk
    assert desk.run("plan", desk.write(teams()), "--check").status == 3
    assert desk.budget("ROOT") is None
    desk.apply(teams(), "--actor=ada", "--note=Q1")
    changed = desk.apply(teams(a={"limits": "70/month"}), "--actor=bob")
    assert changed.out == "~ ROOT/a\n    limit: $60/month -> $70/month\n\nApplied: 1 changed.\n"
    assert desk.ok("apply", desk.file).out == f"{NO_CHANGES}\n"
    desk.ok("plan", desk.file, "--check")
    events = [record.message for record in read_topic(desk.target, "ledger", root_id=desk.root)]
    assert [(event.actor, event.note) for event in events] == [
        *[("ada", "earmark apply budgets.yaml: Q1")] * 3,
        ("bob", "earmark apply budgets.yaml"),
    ]


def test_what_leaves_the_file_is_removed_or_goes_back_to_its_default(desk):
    everything = {
        "limits": {"money": ["9", "8/day"], "gpu": "3"},
        "guarantee": "4",
        "protected": {"validation": "1"},
        "per_task": "2",
        "alert_at": ["50"],
        "labels": {"team": "a"},
    }
    desk.apply({"resources": ["gpu"], "policy": {"idle": "1h"}, "budgets": {"a": everything, "b": {}}})
    desk.spend("ROOT/a", 2)
    desk.apply({"budgets": {"a": {}, "b": {}}})
    assert desk.budget("ROOT/a").settings == desk.budget("ROOT/b").settings
    assert desk.budget("ROOT").settings.policy.idle_ms == 86_400_000
    desk.ok("plan", desk.file, "--check")


def test_spending_tasks_and_a_new_period_are_no_difference(desk, monkeypatch):
    desk.apply(teams(a={"limits": "60/month", "guarantee": "30", "protected": {"validation": "5"}}))
    desk.send(OpenTask, path="ROOT/a/task", reserve={"MONEY": 3 * DOLLAR})
    desk.spend("ROOT/a/task", 10)
    desk.spend("ROOT/a", 2, reason="VALIDATION")
    desk.ok("plan", desk.file, "--check")
    monkeypatch.setattr("earmark._embedded.now_millis", lambda: now_millis() + 40 * 86_400_000)
    desk.ok("plan", desk.file, "--check")
    assert desk.budget("ROOT/a").balances["MONEY"].periods["MONTH"].actual == 0


def random_tree(rng, depth=0):
    """Settings whose limits leave little or no slack, and what they set aside of each resource."""
    children = {name: random_tree(rng, depth + 1) for name in ("a", "b") if depth < 2 and (depth or rng.random() < 0.9)}
    settings = {"budgets": {name: child for name, (child, _) in children.items()}}
    held = {}
    for resource in "money", "tool_calls":
        held[resource] = sum(below[resource] for _, below in children.values())
        if rng.random() < 0.4:
            settings.setdefault("protected", {"validation": {}})["validation"][resource] = size = rng.randint(1, 9)
            held[resource] += size
        if rng.random() < 0.6:
            settings.setdefault("guarantee", {})[resource] = held[resource] = held[resource] + rng.randint(0, 9)
        if rng.random() < 0.8:
            settings.setdefault("limits", {})[resource] = f"{held[resource]}{rng.choice(['', '/day', '/month'])}"
    return settings, held


def holdings(link, plan):
    answers = look_up_all(link, [(plan.root_id, budget.node_id) for budget in plan.budgets])
    return [
        {name: (b.reserved, b.protected) for name, b in each.balances.items() if b.reserved or b.protected}
        for each in answers
    ]


@pytest.mark.parametrize("seed", range(30))
def test_any_tree_becomes_any_other_even_if_interrupted_and_holds_what_a_new_one_would(desk, tmp_path, seed):
    rng = random.Random(seed)

    def apply(link, settings, interrupted=False):
        [root] = read(desk.write(settings))
        steps = list(steps_of(compare(link, root), "ada", "why"))
        steps = steps[: rng.randint(0, len(steps))] if interrupted else steps
        for step, decision in zip(steps, ask_all(link, [step.command for step in steps]), strict=True):
            assert decision.code == "OK", (step, decision.message)
        return compare(link, root)

    first, last = random_tree(rng)[0], random_tree(rng)[0]
    first["budgets"] = {name: first["budgets"].get(name, {}) for name in ("a", "b")}
    with connect(desk.target) as link, connect(tmp_path / "fresh") as fresh:
        apply(link, first)
        apply(link, last, interrupted=True)
        plan = apply(link, last)
        assert not plan.changes and not plan.closing
        assert holdings(link, plan) == holdings(fresh, apply(fresh, last))


def test_a_change_by_hand_is_undone_only_with_approval(either_desk):
    desk = either_desk
    desk.apply(teams())
    desk.ok("set-limit", "ROOT/a", "90/month", "--actor=ada", "--note=launch\x1b[2J")
    refused = desk.run("apply", desk.write(teams(b={"limits": "50/month"})))
    assert refused.status == 1
    assert "Nothing was changed" in refused.err and "--yes" in refused.err
    assert refused.out.count("by hand") == 1 and "(ada, " in refused.out and "UTC: launch\\x1b[2J)" in refused.out
    assert desk.budget("ROOT/b").settings.period_limits["MONTH"]["MONEY"] == 60 * DOLLAR
    desk.ok("apply", desk.file, "--yes")
    assert by_hand(desk, teams()) == {("ROOT/b", "limits"): None}


def test_each_difference_is_laid_at_the_right_door(desk):
    both = {"limits": "60/month", "guarantee": "40"}
    desk.apply(teams(both, both))
    desk.ok("reallocate", "ROOT/a", "ROOT/b", "30/month", "--actor=ada")
    desk.ok("freeze", "ROOT/a", "--actor=bob")
    desk.ok("unfreeze", "ROOT/a", "--actor=bob")
    desk.send(Release, reservation_id="ROOT/b", actor="eve")
    assert by_hand(desk, teams(both | {"per_task": "1"}, both)) == {
        ("ROOT/a", "limits"): "ada",
        ("ROOT/a", "guarantee"): "ada",
        ("ROOT/a", "per_task"): None,
        ("ROOT/b", "limits"): "ada",
        ("ROOT/b", "guarantee"): "eve",
    }


def test_a_change_by_hand_that_the_file_took_over_belongs_to_the_file(desk):
    desk.apply(teams())
    desk.ok("set-limit", "ROOT/a", "90/month")
    desk.apply(teams({"limits": "90/month"}, {"limits": "10/month"}))
    desk.ok("freeze", "ROOT/a")
    assert "ROOT/a is frozen" in desk.apply(teams({"limits": "80/month"}, {"limits": "10/month"})).out
    assert desk.budget("ROOT/a").state == "FROZEN"


def test_a_tree_made_with_raw_commands_is_adopted(desk):
    desk.send(CreateBudget, node_id="ROOT", actor="ada", limits={"MONEY": DOLLAR})
    desk.send(CreateBudget, node_id="a", parent_id="ROOT")
    settings = {"limits": "2", "budgets": {"a": {"per_task": "1"}}}
    assert by_hand(desk, settings) == {("ROOT", "limits"): "ada", ("a", "per_task"): None}
    desk.apply(settings, "--yes")
    assert desk.budget("a").settings.child_limits == {"MONEY": DOLLAR}


@pytest.mark.parametrize(("typed", "state"), [("y\n", "CLOSED"), ("\n", "OPEN")])
def test_a_budget_that_left_the_file_closes_only_if_the_user_agrees(desk, monkeypatch, typed, state):
    desk.apply(teams())
    desk.write({"limits": "100/month", "budgets": {"a": {"limits": "60/month"}}})
    assert "closes ROOT/b for good" in desk.run("apply", desk.file).err
    monkeypatch.setattr("sys.stdin", Terminal(typed))
    desk.run("apply", desk.file)
    assert desk.budget("ROOT/b").state == state


def test_an_approval_does_not_cover_what_changed_while_the_user_read(desk, monkeypatch):
    desk.apply(teams())
    desk.ok("set-limit", "ROOT/a", "90/month")
    change = {"node_id": "ROOT/b", "authority": "ROOT", "limits": {"MONEY": 5}}
    monkeypatch.setattr("sys.stdin", Terminal("y\n", lambda: desk.send(UpdateBudget, **change)))
    assert "has changed since this plan" in desk.run("apply", desk.file).err
    assert desk.budget("ROOT/b").settings.limits == {"MONEY": 5}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (teams(currency="EUR"), "the currency of ROOT is USD, and cannot change to EUR"),
        (teams(zone="Asia/Tokyo"), "Write `zone: UTC`"),
        (teams(a={"limits": "5/month"}), "ROOT/a has spent $10, so its limit cannot be $5/month"),
        (teams(a={"budgets": {"old": {}}}), "ROOT/a/old is closed"),
        (teams(a={"budgets": {"task": {}}}), "ROOT/a/task is a task that an executor opened"),
        (teams(b={"budgets": {"new": {}}}), "while ROOT/b is frozen"),
        (teams(b={"guarantee": "1"}), "cannot grow while it is frozen"),
    ],
)
def test_what_cannot_be_done_is_explained_before_anything_changes(desk, settings, cause):
    desk.apply(teams(a={"budgets": {"old": {}}, "limits": "60/month"}))
    desk.ok("close", "ROOT/a/old", "--yes")
    desk.ok("freeze", "ROOT/b")
    desk.send(OpenTask, path="ROOT/a/task")
    desk.spend("ROOT/a/task", 10)
    events = desk.budget("ROOT").events
    refused = desk.run("apply", desk.write(settings | {"labels": {"new": "label"}}), "--yes")
    assert refused.status == 1 and cause in refused.err and "budgets.yaml:" in refused.err
    assert desk.budget("ROOT").events == events


def test_one_refusal_is_explained_and_does_not_hold_up_the_rest(desk):
    desk.apply(teams(a={"guarantee": "30"}))
    desk.spend("ROOT/a", 20)
    refused = desk.run("apply", desk.write(teams({"guarantee": "10"}, {"limits": "1/month"})))
    assert refused.status == 1 and "cannot shrink below what has been spent" in refused.err
    assert by_hand(desk, teams({"guarantee": "10"}, {"limits": "1/month"})) == {("ROOT/a", "guarantee"): None}


def test_the_ledger_is_read_backwards_whole_across_windows(either_desk, monkeypatch):
    desk = either_desk
    monkeypatch.setattr(recent, "_FIRST_WINDOW", 2)
    desk.apply({"budgets": {f"b{number}": {} for number in range(30)}})
    desk.spend("ROOT/b0", 1)
    desk.ok("freeze", "ROOT/b0")

    def keep(kind, _):
        return kind in (BudgetCreated, BudgetUpdated)

    with closing(recent.newest_first(desk.target, desk.root, keep)) as events:
        found = [event.node_id for event in events]
    assert found == [desk.id(path) for path in ["ROOT/b0", *(f"ROOT/b{n}" for n in reversed(range(30))), "ROOT"]]


def test_plan_reads_no_further_back_than_the_last_apply_and_not_at_all_without_a_difference(desk, monkeypatch):
    desk.apply(teams())
    with connect(desk.target) as link:
        tasks = [OpenTask(id=new_id(), root_id=desk.root, path=desk.id(f"ROOT/a/{n}")) for n in range(1500)]
        assert all(answer.result().code == "OK" for answer in [link.submit(task) for task in tasks])
    desk.apply(teams(a={"limits": "70/month"}))
    desk.ok("set-limit", "ROOT/a", "90/month", "--actor=ada")
    starts, records = [], LocalReader.records
    monkeypatch.setattr(LocalReader, "records", lambda *given: starts.append(given[2]) or records(*given))
    assert by_hand(desk, teams(a={"limits": "90/month"})) == {}
    assert not starts
    assert by_hand(desk, teams()) == {("ROOT/a", "limits"): "ada"}
    assert min(starts) > 0
