"""Endless traffic leaves a state of steady size, and every total right."""

from contextlib import closing
from itertools import count

import pytest

from earmark_reducer.ledger.state import decode_row
from tests.model.times import DAY, HOUR, millis, stamp
from tests.reducer.ledger.rig import Rig
from tests.stories import START, spell_out

POLICY = {"idle_ms": HOUR, "retention_ms": 3 * HOUR, "correction_window_ms": 5 * HOUR}
HOURLY = {"period_limits": {"HOUR": {"MONEY": 1000}}, "alert_at": [1]}


class Sender:
    def __init__(self, rig):
        self.rig, self.now, self.ids = rig, millis(START.isoformat()), count(1000)

    def __call__(self, command, code="OK", **fields):
        line = spell_out(command, fields) | {"id": f"request-{next(self.ids)}", "at": stamp(self.now)}
        *_, decision = self.rig.apply(line)
        assert decision["code"] == code, decision
        return decision

    def spend(self, attempt_id, node_id, amount):
        self("commit_attempt", attempt_id=attempt_id, node_id=node_id, amounts={"MONEY": amount + 3})
        self("finish_attempt", attempt_id=attempt_id, outcome="SUCCEEDED", cost={"MONEY": amount})

    def stored(self):
        self.rig.commit()
        return {key: value for key, value in self.rig.everything().items() if not key.startswith(b"o")}

    def timer(self, node_id):
        return decode_row(self.stored()[f"b1:R{node_id}".encode()]).due


@pytest.fixture
def send(tmp_path):
    with closing(Rig(tmp_path / "store", cache_rows=10)) as rig:
        yield Sender(rig)


def busy_hour(send, n):
    """Spends 17 and makes 3 budgets."""
    closed = send("open_task", path="R/team/nightly", reserve={"MONEY": 20})["node_id"]
    send.spend(f"measured-{n}", closed, 7)
    send("close_budget", node_id=closed, topic="attempts")

    abandoned = send("open_task", path=f"R/team/job-{n}", reserve={"MONEY": 30}, **HOURLY)["node_id"]
    step = send("open_task", parent_id=abandoned, path="step")["node_id"]
    send("reserve", reservation_id=f"soft-{n}", node_id=step, kind="SOFT", amounts={"MONEY": 5})
    send("commit_attempt", attempt_id=f"silent-{n}", node_id=step, reservation_id=f"soft-{n}", amounts={"MONEY": 10})

    send("commit_attempt", "LIMIT_EXCEEDED", attempt_id=f"greedy-{n}", node_id="team", amounts={"MONEY": 5000})
    send("finish_attempt", "UNKNOWN_ATTEMPT", attempt_id=f"lost-{n}", outcome="CANCELLED")
    for name in "stray", "early":
        send("observe", "OBSERVATION_EARLY", attempt_id=f"{name}-{n}", actual={"MONEY": 0})
    send.rig.commit()
    send("commit_attempt", attempt_id=f"early-{n}", node_id="team", amounts={"MONEY": 1})
    send.now += HOUR


def test_rows_and_index_keys_stop_growing_while_the_totals_go_on(send):
    send("create_budget", node_id="R", policy=POLICY, **HOURLY)
    send("create_budget", node_id="team", parent_id="R", reserve={"MONEY": 40}, **HOURLY)
    sizes = []
    for hour in range(100, 250):
        busy_hour(send, hour)
        stored = send.stored()
        sizes.append((len(stored), max(map(len, stored.values()))))
    (keys, largest), (keys_later, largest_later) = (
        map(max, zip(*part, strict=True)) for part in (sizes[:40], sizes[40:])
    )
    assert keys_later <= keys
    assert largest_later <= largest + 32  # Larger totals take a few more bytes.

    send.now += 2 * DAY
    balances = send("query", node_id="R")["balances"]
    assert [balances["MONEY"][name] for name in ("actual", "reserved", "committed")] == [150 * 17, 40, 0]
    assert balances["DESCENDANTS"]["actual"] == 1 + 150 * 3
    assert list(send.stored()) == [
        b"Lc1:R1:Rteam",
        b"Lm1:RR",
        b"Lm1:Rteam",
        b"LrR",
        b"b1:RR",
        b"b1:Rteam",
        b"checkpoint",
    ]


def test_a_delegation_that_is_released_and_made_again_does_not_swell_its_row(send):
    send("create_budget", node_id="R", policy={"corrections": "MANUAL"})
    sizes = []
    for n in range(100):
        send("update_budget", node_id="R", authority="R", reserve={"MONEY": 20})
        send.spend(f"attempt-{n}", "R", 7)
        send("release", reservation_id="R")
        sizes.append(len(send.stored()[b"b1:RR"]))
    assert sizes[-1] <= sizes[30] + 32

    send("update_budget", node_id="R", authority="R", reserve={"MONEY": 20})
    send("correct_cost", attempt_id="attempt-0", actual={"MONEY": 2}, authority="R")
    money = send("query", node_id="R")["balances"]["MONEY"]
    assert (money["actual"], money["reserved"]) == (695, 20)


@pytest.mark.parametrize("ending", ["renewal", "release", "refund"])
def test_a_budget_has_a_timer_only_while_it_has_something_to_draw_again(send, ending):
    send("create_budget", node_id="R", reserve={"MONEY": 40}, policy={"corrections": "MANUAL"}, **HOURLY)
    assert not send.timer("R")
    send.spend("A", "R", 7)
    assert send.timer("R") == send.now + HOUR
    if ending == "renewal":
        send.now += HOUR
        assert send("query", node_id="R")["balances"]["MONEY"]["reserved"] == 40
    elif ending == "release":
        send("release", reservation_id="R")
    else:
        send("correct_cost", attempt_id="A", actual={"MONEY": 0}, authority="R")
    assert not send.timer("R")


def test_a_wide_subtree_is_closed_a_few_members_at_a_time(send):
    send("create_budget", node_id="R")
    for n in range(250):
        send("create_budget", node_id=f"task-{n}", parent_id="R", reserve={"MONEY": 1})
        send("commit_attempt", attempt_id=f"attempt-{n}", node_id="R")
    send("update_budget", node_id="R", authority="R", deadline=1)
    ledger, bursts = send.rig.engine.ledger, []
    while not ledger.advance(send.now + 1000):
        bursts.append(len(ledger.events))
        ledger.events.clear()
        send.rig.commit()
    assert (sum(bursts), max(bursts) <= 200) == (1 + 250 + 250, True)
    balances = send("query", node_id="R")["balances"]
    assert (balances["MONEY"]["reserved"], balances["CONCURRENCY"]["committed"]) == (0, 0)


def test_more_timers_than_are_kept_in_memory_all_fire_in_order(send, monkeypatch):
    monkeypatch.setattr("earmark_reducer.ledger.timers._FETCH", 3)
    monkeypatch.setattr("earmark_reducer.ledger.timers._MOST_IN_MEMORY", 5)
    send("create_budget", node_id="R")
    lives = {f"hold-{n:02}": 1000 + n * 37 % 20 * 5000 for n in range(60)}
    for n, (name, ttl_ms) in enumerate(lives.items()):
        send("reserve", reservation_id=name, node_id="R", amounts={"MONEY": 1}, ttl_ms=ttl_ms)
        if n % 8 == 0:
            send.rig.commit()
    send.rig.advance(send.now + HOUR)
    assert [event.reservation_id for event in send.rig.engine.ledger.events] == sorted(lives, key=lives.get)
