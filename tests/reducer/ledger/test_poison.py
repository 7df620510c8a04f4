"""No record may stop a shard: whatever is read must be decided, encoded, stored and read back."""

import json
from contextlib import closing, suppress
from random import Random

import pytest

from earmark_schemas.errors import Unreadable
from earmark_schemas.reading import read_command
from tests.model import Model
from tests.model.times import DAY, millis
from tests.model.traffic import Traffic
from tests.reducer.ledger.rig import CODEC, Rig
from tests.stories import START, play, spell_out

MOST = 2**63 - 1
TEXTS = [
    *("", "R", "R/red", "R/red//2", "//", "\0", "\ud800", "é" * 256, "é" * 257, "x" * 512, "1:R", "MONEY", "RISK"),
    *("__init__/x", "a/" * 250 + "a", "localtime", "Africa/Monrovia", "1970-01-01T00:00:00+14:00"),
    *("0001-01-01T00:00:00+23:59", "8999-12-31T23:59:59.999999Z", "2027-01-01T00:00:00.0004Z"),
]
NUMBERS = [0, 0, 1, -1, 10**17, 10**17 - 1, 3653 * DAY, MOST // 2, MOST - 50, MOST, -MOST, MOST + 1, 10**400, 1e300]
OTHERS = [None, True, [], {}, [[]], {"": None}]
# Fields that the traffic leaves out.
EXTRAS = {
    "create_budget": {"deadline": TEXTS[-4:], "labels": [{"\0": "é" * 4000}], "ttl_ms": NUMBERS},
    "update_budget": {"deadline": TEXTS[-4:], "remove_deadline": [True], "period_limits": [{"DAY": None}]},
    "open_task": {"path": TEXTS, "parent_id": [None]},
    "attempt_cost_observation": {"observed_at": TEXTS[-4:], "details": [{"": MOST}]},
    "adjust": {"booked_at": TEXTS[-4:]},
    "list_budgets": {"after": TEXTS, "managed": [True], "node_id": [None], "limit": [1]},
    "list_holds": {"after": TEXTS, "limit": [1]},
}


def mutated(value, random, percent):
    if random.randrange(100) < percent and not isinstance(value, dict):
        alike = TEXTS if isinstance(value, str) else NUMBERS
        return random.choice(alike if random.randrange(10) else TEXTS + NUMBERS + OTHERS)
    if isinstance(value, list):
        return [mutated(item, random, percent) for item in value]
    if isinstance(value, dict):
        return {name: mutated(item, random, percent) for name, item in value.items() if random.randrange(60)}
    return value


def with_odd_values(fields, random):
    extras = EXTRAS.get(fields["type"], {})
    fields = fields | {name: random.choice(values) for name, values in extras.items() if not random.randrange(4)}
    return json.dumps(mutated(fields, random, 6)).encode()


def with_huge_amounts(fields, random):
    def scaled(value, most):
        if isinstance(value, dict):
            return {
                name: item if name.endswith(("_ms", "alert_at")) else scaled(item, most) for name, item in value.items()
            }
        if isinstance(value, list):
            return [scaled(item, most) for item in value]
        return (most if value >= 0 else -most) // random.choice([1, 1, 2, 3, 90]) if type(value) is int else value

    fields = {name: value for name, value in fields.items() if "limits" not in name or random.randrange(3) == 0}
    attempt = "attempt_id" in fields
    return json.dumps(scaled(fields, 10**17 if attempt else MOST)).encode()


def with_damaged_bytes(fields, random):
    data = json.dumps(fields).encode()
    with suppress(Unreadable):
        data = CODEC.encode(read_command(data, CODEC)) if random.randrange(4) else data
    place = random.randrange(len(data))
    patch = random.choice([b"", b"\x01", b"\x02", b"\xff" * 9 + b"\x01", b"\xfe" * 9 + b"\x01", random.randbytes(1)])
    return data[:place] + patch + data[place + random.choice([0, 1, 1, 1, 8]) :]


def fuzz(folder, spoil, seed, steps=200):
    random, model = Random(seed), Model()  # The model sees the commands unspoilt, and only aims the traffic.
    traffic = Traffic(model, random)
    with closing(Rig(folder, cache_rows=0)) as rig:
        while "R" not in model.roots:
            model.apply(line := traffic.open_root())
            rig.apply(line)
        for _ in range(steps):
            if traffic.chance(traffic.haste):
                traffic.wait()
            model.apply(line := traffic.any_command())
            fields = {name: value for name, value in line.items() if name not in ("at", "topic")}
            data = spoil(fields, random) if traffic.chance(70) else json.dumps(fields).encode()
            *_, decision = rig.feed(data, traffic.now, line.get("topic"))
            assert "0123456789abcdef" not in decision["message"]
            if line["type"] == "create_budget":  # Or most of what follows would be for an unknown budget.
                rig.apply(line | {"reserve": {}, "protected": {}, "limits": {}, "period_limits": {}})
            rig.apply(traffic.command("query"))
            rig.commit()
        rig.restore()
        rig.apply(traffic.stamped(spell_out("close_budget", {"node_id": "R"})))
        *_, answer = rig.feed(b'{"type": "query", "id": "q", "root_id": "R", "node_id": "R"}', traffic.now + 9000 * DAY)
        assert not any(balance["committed"] for balance in answer["balances"].values())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("spoil", [with_odd_values, with_huge_amounts, with_damaged_bytes])
def test_spoilt_commands_are_all_decided(spoil, seed, tmp_path):
    fuzz(tmp_path / "store", spoil, seed)


@pytest.mark.parametrize("name", ["idle_ms", "retention_ms", "correction_window_ms", "settlement_window_ms"])
def test_a_policy_of_no_time_at_all_loops_nowhere(name, tmp_path):
    def with_zero(fields, _):
        zero = {"type": "update_budget", "node_id": "R", "authority": "R", "policy": {name: 0}}
        return json.dumps(zero | {"id": "zero", "root_id": "R"} if fields["type"] == "adjust" else fields).encode()

    fuzz(tmp_path / "store", with_zero, seed=1, steps=120)


RESOURCES = [f"{number:064}" for number in range(32)]
EACH = dict.fromkeys(RESOURCES, 10**16)
LABELS = {f"{number:x}": "\x01" * 511 for number in range(16)}


def test_the_widest_shared_attempt_fits_in_a_record(rig):
    shares = {f"{number:0512}": 1 for number in range(64)}
    cost = {name: 10**17 if place % 2 else 10**15 for place, name in enumerate(RESOURCES)}
    steps = [
        {
            "create_budget": {
                "node_id": "R",
                "resources": RESOURCES,
                "labels": LABELS,
                "reserve": dict.fromkeys(RESOURCES, 10**18),
            }
        },
        *({"create_budget": {"node_id": name, "parent_id": "R"}} for name in shares),
        {"commit_attempt": {"attempt_id": "A", "node_id": "R", "shares": shares, "amounts": EACH}},
        {"observe": {"attempt_id": "A", "actual": cost}, "emits": [{"type": "ATTEMPT_COST_SETTLED", "actual": cost}]},
        {"update_budget": {"node_id": "R", "authority": "R", "protected": {"VALIDATION": EACH}}},
        {"commit_attempt": {"attempt_id": "B", "node_id": "R", "shares": shares}, "gets": {"code": "INVALID"}},
    ]
    play(steps, rig.apply)


def test_an_attempt_that_draws_on_every_pool_of_the_deepest_tree_fits_in_a_record(rig):
    pools = {"reserve": dict.fromkeys(RESOURCES, 10**15), "protected": {"VALIDATION": dict.fromkeys(RESOURCES, 10**12)}}
    names = ["R", *(f"{depth:064}" for depth in range(63))]
    steps = [{"create_budget": {"node_id": "R", "resources": RESOURCES}}]
    for depth, name in enumerate(names[1:]):
        smaller = {"reserve": dict.fromkeys(RESOURCES, 10**15 - depth * 10**13)}
        steps.append({"create_budget": {"node_id": name, "parent_id": names[depth]} | pools | smaller})
    steps += [
        {"create_budget": {"node_id": "deeper", "parent_id": names[-1]}, "gets": {"code": "INVALID"}},
        {"commit_attempt": {"attempt_id": "A", "node_id": names[-1], "reason": "VALIDATION", "amounts": EACH}},
        {
            "observe": {"attempt_id": "A", "actual": dict.fromkeys(RESOURCES, 1)},
            "emits": [{"type": "ATTEMPT_COST_SETTLED"}],
        },
    ]
    play(steps, rig.apply)


def test_a_page_of_the_largest_budgets_fits_in_a_record_and_the_pages_list_them_all(rig):
    names = [f"task-{number:02}" for number in range(60)]
    steps = [{"create_budget": {"node_id": name, "parent_id": "R", "labels": LABELS}} for name in names]
    play([{"create_budget": {"node_id": "R"}}, *steps], rig.apply)
    listed, after = [], ""
    while after is not None:
        command = spell_out("list_budgets", {"id": "page", "node_id": "R", "limit": 500, "after": after})
        (page,) = rig.feed(json.dumps(command).encode(), millis(START.isoformat()))
        listed, after = listed + [view["node_id"] for view in page["budgets"]], page["next"]
    assert listed == names


def test_the_largest_early_observations_fit_in_a_row(rig):
    details = {f"{number:0500}": 1 for number in range(127)}
    early = {"attempt_id": "A", "details": details}
    steps = [{"observe": early | {"actual": {"MONEY": n}}, "gets": {"code": "OBSERVATION_EARLY"}} for n in range(17)]
    play([{"create_budget": {"node_id": "R"}}, *steps], rig.apply)


def test_a_child_cannot_pass_the_largest_total_while_its_parent_stays_below_it(rig):
    def adjust(node_id, amount, code="OK"):
        fields = {"node_id": node_id, "amounts": {"MONEY": amount}, "authority": "R", "note": "why"}
        return {"adjust": fields, "gets": {"code": code}}

    steps = [
        {"create_budget": {"node_id": "R", "policy": {"corrections": "MANUAL"}}},
        {"create_budget": {"node_id": "a", "parent_id": "R"}},
        *(adjust("a", MOST), adjust("R", -MOST), adjust("a", 1, "INVALID")),
        {"commit_attempt": {"attempt_id": "A", "node_id": "a"}},
        {"observe": {"attempt_id": "A", "actual": {"MONEY": 1}}, "gets": {"code": "INVALID"}},
        {"query": {"node_id": "a"}, "gets": {"balances": {"MONEY": {"actual": MOST}}}},
    ]
    play(steps, rig.apply)


@pytest.mark.parametrize(
    "zone", ["__init__/x", "a/" * 250 + "a", "localtime", "America", "../UTC"], ids=lambda z: z[:12]
)
def test_a_zone_is_an_iana_name(rig, zone):
    play([{"create_budget": {"node_id": "R", "zone": zone}, "gets": {"code": "INVALID"}}], rig.apply)
