"""What the model leaves out: the stated limits, labels, task paths and the lists of budgets."""

import itertools

from tests.stories import play

MOST = 2**63 - 1
ROOT = {"node_id": "R", "policy": {"corrections": "MANUAL"}}
BY_ROOT = {"authority": "R"}
CALL = {"max_input_tokens": 0, "max_tokens": 10**11, "input_price": 0, "output_price": 10**12}


def invalid(kind, **fields):
    return {kind: fields, "gets": {"code": "INVALID"}}


def child(node_id, parent_id="R", **fields):
    return {"create_budget": {"node_id": node_id, "parent_id": parent_id, **fields}}


def test_each_stated_limit_admits_its_own_value_and_no_more(rig):
    resources = [f"kind-{n}" for n in range(32)]
    long_ids = ["R", *(str(n) * 512 for n in range(7)), "z" * 511]
    steps = [
        invalid("create_budget", **ROOT, resources=[*resources, "more"]),
        invalid("create_budget", **ROOT, resources=["x" * 65]),
        {"create_budget": ROOT | {"resources": resources, "labels": {"a": "x" * 8189}}},
        invalid("update_budget", node_id="R", resources=["more"], **BY_ROOT),
        child("a", labels={"b": "y"}),
        invalid("create_budget", node_id="b", parent_id="R", labels={"b": "yy"}),
        invalid("update_budget", node_id="a", labels={"b": "yy"}, **BY_ROOT),
        invalid("commit_attempt", attempt_id="A", node_id="a", labels={"c": ""}),
        *(child(name, parent) for parent, name in itertools.pairwise(long_ids)),
        invalid("create_budget", node_id="c", parent_id=long_ids[-1]),
        invalid("open_task", parent_id=long_ids[1], path="c"),
        {"commit_attempt": {"attempt_id": "B", "node_id": "R", "model_call": CALL}},
        invalid("commit_attempt", attempt_id="C", node_id="R", model_call=CALL | {"fixed_charge": 1}),
        {"reserve": {"reservation_id": "V", "node_id": "R", "amounts": {"MONEY": MOST - 10**17}}},
        invalid("reserve", reservation_id="W", node_id="R", amounts={"MONEY": 1}),
    ]
    play(steps, rig.apply)


def test_commands_that_make_no_sense_are_invalid(rig):
    steps = [
        {"create_budget": ROOT},
        child("a", limits={"MONEY": 5}),
        child("b", limits={"MONEY": MOST}),
        invalid("commit_attempt", attempt_id="A", node_id="a", shares={"b": 1}),
        invalid("commit_attempt", attempt_id="B", node_id="R", shares={"b": 0}),
        invalid("commit_attempt", attempt_id="C", node_id="R", contingent={"RETRIES": 1}),
        invalid("reallocate", **{"from": "a", "to": "b"}, amounts={"MONEY": 1}, **BY_ROOT),
        invalid("adjust", node_id="R", amounts={"MONEY": 1}, note="soon", booked_at=1, **BY_ROOT),
        invalid("open_task", path="R//x"),
        invalid("open_task", path="S/x"),
    ]
    play(steps, rig.apply)


def test_a_settlement_has_its_labels_over_its_budgets_as_they_are_then(rig):
    merged = {"org": "new", "team": "red", "tier": "call"}
    steps = [
        {"create_budget": ROOT | {"labels": {"org": "old", "team": "all"}}},
        child("a", labels={"team": "red", "tier": "team"}),
        {"commit_attempt": {"attempt_id": "A", "node_id": "a", "labels": {"tier": "call"}}},
        {"update_budget": {"node_id": "R", "labels": {"org": "new", "team": "all"}, **BY_ROOT}},
        {"observe": {"attempt_id": "A", "actual": {}}, "emits": [{"type": "ATTEMPT_COST_SETTLED", "labels": merged}]},
    ]
    play(steps, rig.apply)


def test_a_path_leads_through_named_budgets_and_latest_runs(rig):
    steps = [
        {"create_budget": ROOT},
        child("team"),
        {"open_task": {"path": "R/team/job/step"}, "gets": {"code": "UNKNOWN_BUDGET"}},
        {"open_task": {"path": "R/team/job"}, "gets": {"node_id": "team/job"}},
        {"close_budget": {"node_id": "team/job"}},
        {"open_task": {"path": "R/team/job"}, "gets": {"node_id": "team/job//2"}},
        {"open_task": {"path": "R/team/job/step"}, "gets": {"node_id": "team/job//2/step"}},
        {"close_budget": {"node_id": "team"}},
        {"open_task": {"path": "R/team"}, "gets": {"code": "BUDGET_CLOSED"}},
    ]
    play(steps, rig.apply)


def test_roots_share_no_ids_and_are_listed_apart_from_managed_budgets(rig):
    steps = [
        {"create_budget": ROOT | {"limits": {"MONEY": 5}}},
        {"create_budget": {"root_id": "S", "node_id": "S"}},
        child("team"),
        child("squad", "team"),
        child("task", "team", topic="attempts"),
        child("team", "S", root_id="S"),
        {"commit_attempt": {"root_id": "S", "attempt_id": "A", "node_id": "team", "amounts": {"MONEY": 9}}},
        {"commit_attempt": {"attempt_id": "A", "node_id": "team", "amounts": {"MONEY": 5}}},
    ]
    play(steps, rig.apply)

    def listed(**fields):
        (page,) = rig.apply({"type": "list_budgets", "id": "list", "at": "2027-03-01T12:00:00Z"} | fields)
        return [view["node_id"] for view in page["budgets"]]

    assert listed(root_id="unknown") == ["R", "S"]
    assert listed(root_id="R", managed=True) == ["R", "squad", "team"]
