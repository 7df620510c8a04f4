"""The audit's rules against the reducer's own events: no false alarm, and no alteration that gets through."""

import ast
import copy
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

import earmark_cli.audit
from earmark_cli.audit.books import Wrong
from earmark_cli.audit.comparison import compare
from earmark_cli.audit.rebuild import rebuild
from earmark_reducer.engine import Engine
from earmark_reducer.store import Store
from earmark_schemas import events
from earmark_schemas.commands import Query
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.events import Entry, Lender
from tests.cli.histories import CODEC, random_commands, story, timed
from tests.stories import STORIES


def history(folder, commands, ask_every=5):
    """The reducer's events, and among them its answers about every budget."""
    told, names, commands = [], {}, list(timed(commands))
    with closing(Store(folder)) as store:
        ledger = Engine(store).ledger
        for number, (command, topic, at) in enumerate(commands, 1):
            while not ledger.advance(at):
                pass
            ledger.apply(command, topic)
            while not ledger.advance(at):
                pass
            told += [CODEC.decode(CODEC.encode(event)) for event in ledger.events]
            names |= {(event.root_id, event.node_id): None for event in ledger.events}
            ledger.events.clear()
            for root_id, node_id in names if (len(commands) - number) % ask_every == 0 else ():
                answer = ledger.apply(Query(id="q", root_id=root_id, node_id=node_id), "budgets")
                told += [(root_id, copy.deepcopy(answer))] if isinstance(answer, BudgetAnswer) else []
    return told


def check(told):
    """The place of the first thing that is wrong, and why."""
    roots = {}
    for place, item in enumerate(told):
        try:
            if isinstance(item, tuple):
                compare(roots[item[0]], item[1])
            else:
                rebuild(roots, item)
        except Wrong as wrong:
            return place, str(wrong)
    return None


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    return [history(tmp_path_factory.mktemp("store"), random_commands(seed, 200)) for seed in range(8)]


def test_random_traffic_raises_no_alarm(histories):
    assert [check(told) for told in histories] == [None] * len(histories)
    kinds = {type(item) for told in histories for item in told}
    assert {events.BudgetRetired, events.AttemptCostOverrun, events.AttemptCostCorrected} <= kinds


def test_no_story_raises_an_alarm(tmp_path):
    for number, (name, steps) in enumerate(STORIES.items()):
        assert check(history(tmp_path / str(number), story(steps), ask_every=1)) is None, name


def test_a_total_past_64_bits_raises_no_alarm(tmp_path):
    steps = [{"create_budget": {"node_id": "R"}}]
    for name in "abc":
        steps += [
            {"reserve": {"reservation_id": name, "node_id": "R", "amounts": {"MONEY": 2**63 - 1}}},
            {"release": {"reservation_id": name}},
        ]
    told = history(tmp_path, story(steps))
    assert told[-1][1].balances["MONEY"].reclaimed == 2**63 - 1
    assert check(told) is None


def test_only_what_is_open_is_kept(tmp_path):
    steps = [{"create_budget": {"node_id": "R"}}]
    for n in range(20):
        steps += [
            {"create_budget": {"node_id": f"t{n}", "parent_id": "R", "topic": "attempts"}},
            {"reserve": {"reservation_id": f"r{n}", "node_id": f"t{n}", "amounts": {"MONEY": 1}}},
            {"commit_attempt": {"attempt_id": f"a{n}", "node_id": f"t{n}", "amounts": {"MONEY": 1}}},
        ]
    steps.append({"t": 200 * 86_400, "query": {"node_id": "R"}})
    roots = {}
    for item in history(tmp_path, story(steps)):
        if not isinstance(item, tuple):
            books = rebuild(roots, item)
    assert (list(books.budgets), books.attempts, books.reservations) == (["R"], {}, {})
    assert books.budgets["R"].totals["MONEY"].actual == 20


def bump(amounts):
    resource = next(iter(amounts))
    return amounts | {resource: amounts[resource] + 1}


def with_entry(event, **changes):
    return replace(event, entries=[replace(event.entries[0], **changes), *event.entries[1:]])


SETTLED = events.AttemptCostSettled, events.AttemptCostSettledConservatively
CHARGES = *SETTLED, events.AttemptCostCorrected, events.BudgetAdjusted
# Each is caught at the very event. It applies to events of these kinds for which the test holds.
ALTERATIONS = {
    "an entry's amount": (
        (*CHARGES, events.BudgetCreated, events.AttemptFinished),
        lambda e: e.entries,
        lambda e: with_entry(e, amounts=bump(e.entries[0].amounts)),
    ),
    "a lost entry": (CHARGES, lambda e: e.entries, lambda e: replace(e, entries=e.entries[1:])),
    "an added entry": (
        events.Event,
        lambda e: True,
        lambda e: replace(e, entries=[*e.entries, Entry(e.node_id, "ACTUAL", {"MONEY": 1})]),
    ),
    "an entry's status": (
        SETTLED,
        lambda e: e.entries and e.entries[0].status == "ACTUAL",
        lambda e: with_entry(e, status="RECLAIMED"),
    ),
    "an entry's lender": (
        events.AttemptCommitted,
        lambda e: True,
        lambda e: with_entry(e, lender=Lender("nowhere", "RESERVED")),
    ),
    "the actual": (CHARGES, lambda e: e.actual, lambda e: replace(e, actual=bump(e.actual))),
    "what was reclaimed": (SETTLED, lambda e: e.reclaimed, lambda e: replace(e, reclaimed=bump(e.reclaimed))),
    "the attempt": (SETTLED, lambda e: True, lambda e: replace(e, attempt_id="another")),
    "the executor": (SETTLED, lambda e: True, lambda e: replace(e, executor_id="another")),
    "the currency": (CHARGES, lambda e: True, lambda e: replace(e, currency="EUR")),
    "the path": (events.Event, lambda e: e.node_id != "R", lambda e: replace(e, ancestor_path=e.ancestor_path[1:])),
    "the budget": (SETTLED, lambda e: e.node_id != "R", lambda e: replace(e, node_id="R", ancestor_path=["R"])),
    "the time": (events.AttemptEvent, lambda e: True, lambda e: replace(e, at=e.at - timedelta(days=900))),
    "a threshold": (events.BudgetThresholdCrossed, lambda e: True, lambda e: replace(e, actual=e.actual + 1)),
    "the authority": (events.BudgetUpdated, lambda e: True, lambda e: replace(e, authority="nobody")),
    "the reservation": (events.ReservationExpired, lambda e: True, lambda e: replace(e, reservation_id="another")),
}


def samples(histories, kinds, applies, count=8):
    found = [
        (told, place)
        for told in histories
        for place, item in enumerate(told)
        if isinstance(item, kinds) and applies(item)
    ]
    assert found
    return Random(0).sample(found, min(count, len(found)))


@pytest.mark.parametrize("name", ALTERATIONS)
def test_an_altered_event_is_the_one_that_is_named(histories, name):
    kinds, applies, alter = ALTERATIONS[name]
    for told, place in samples(histories, kinds, applies):
        earlier = [item for item in told[:place] if not isinstance(item, tuple)]
        assert check([*earlier, alter(told[place])])[0] == len(earlier)


def test_an_alteration_that_agrees_with_itself_shows_in_the_live_balances(histories):
    for told, place in samples(histories, events.BudgetAdjusted, lambda e: len(e.entries) == len(e.actual) == 1):
        event = told[place]
        altered = with_entry(replace(event, actual=bump(event.actual)), amounts=bump(event.actual))
        assert check([*told[:place], altered, *told[place + 1 :]])[0] >= place


@pytest.fixture
def spent(tmp_path):
    """A root in Tokyo that may spend 100 a day, and spends 60 on each side of midnight there."""
    steps = [
        {"create_budget": {"node_id": "R", "zone": "Asia/Tokyo", "period_limits": {"DAY": {"MONEY": 100}}}},
        {"t": "2027-03-01T14:50:00Z", "commit_attempt": {"attempt_id": "a", "node_id": "R", "amounts": {"MONEY": 60}}},
        {"finish_attempt": {"attempt_id": "a", "outcome": "SUCCEEDED", "cost": {"MONEY": 60}}},
        {"t": "2027-03-01T15:00:00Z", "commit_attempt": {"attempt_id": "b", "node_id": "R", "amounts": {"MONEY": 60}}},
    ]
    return [item for item in history(tmp_path, story(steps)) if not isinstance(item, tuple)]


def test_a_period_limit_is_checked_in_the_roots_zone(spent):
    assert check(spent) is None
    place, problem = check([*spent[:3], replace(spent[3], at=spent[3].at - timedelta(milliseconds=1))])
    assert place == 3
    assert problem == "it overcommits 'R', which now uses $0.00000012 against a limit of $0.0000001 per day"


def test_a_second_settlement_is_caught_even_with_a_number_of_its_own(spent):
    assert check([*spent[:3], replace(spent[2], id="R:4")]) == (
        3,
        "the attempt was never granted, or was settled already",
    )


def test_a_dropped_or_doubled_event_is_caught_by_its_roots_numbers(spent):
    assert check([*spent[:2], spent[3]]) == (2, "R:3 should be here, so an event was dropped, doubled or moved")
    assert check([*spent[:2], *spent[1:]])[0] == 2


def test_the_audit_imports_none_of_the_reducers_rules():
    imported = set()
    for path in Path(earmark_cli.audit.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)
                imported |= {(path.name, name) for name in names if name.startswith("earmark_reducer")}
    # These two stand in for the reducer on a file: ledger, and only answer queries.
    assert imported == {("live.py", "earmark_reducer.engine.Engine"), ("live.py", "earmark_reducer.local.LocalReader")}
