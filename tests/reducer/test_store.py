import shutil
from contextlib import closing

import pytest

from earmark_reducer.checkpoint import FORMAT, KEY, Checkpoint
from earmark_reducer.engine import Engine
from earmark_reducer.errors import Halt, StoreError
from earmark_reducer.store import Store
from tests.reducer.ledger.rig import Rig
from tests.stories import play

OPENING = [
    {"create_budget": {"node_id": "R", "limits": {"MONEY": 100}}},
    {"commit_attempt": {"attempt_id": "A", "node_id": "R", "amounts": {"MONEY": 60}}},
]


def committed(amount):
    return {"query": {"node_id": "R"}, "gets": {"balances": {"MONEY": {"committed": amount}}}}


def test_what_was_committed_is_there_after_reopening_and_nothing_else(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        play(OPENING, rig.apply)
        rig.commit()
        play([{"commit_attempt": {"attempt_id": "B", "node_id": "R", "amounts": {"MONEY": 5}}}], rig.apply)
    with closing(Rig(tmp_path)) as rig:
        settled = {"t": 1800, "emits": [{"type": "ATTEMPT_COST_SETTLED_CONSERVATIVELY", "attempt_id": "A"}]}
        play([committed(60), committed(0) | settled], rig.apply)


def test_rows_are_the_changelog_without_the_checkpoint(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        play(OPENING, rig.apply)
        rig.commit()
        assert dict(rig.store.rows()) | {KEY: rig.changelog[KEY]} == rig.changelog
        assert len(rig.changelog) == 3


def test_a_timer_that_a_loaded_row_replaced_never_fires_and_can_be_forgotten(tmp_path):
    with closing(Rig(tmp_path / "owner")) as owner, closing(Rig(tmp_path / "follower")) as follower:
        for steps in OPENING, [{"extend_attempt": {"attempt_id": "A", "timeout_ms": 5_000_000}}]:
            play(steps, owner.apply)
            owner.commit()
            follower.store.load(owner.changelog.items(), {})
        follower.engine = Engine(follower.store)
        for rig in owner, follower:
            play([committed(60) | {"t": 4000}], rig.apply)
            rig.commit()
        follower.store.forget_timers(follower.engine.ledger.clock)
        assert follower.everything() == owner.everything()


def test_ids_that_are_prefixes_of_each_other_keep_their_own_lists(tmp_path):
    steps = [{"create_budget": {"node_id": "R"}}]
    for parent, child in ("a", "bc"), ("ab", "c"), ("a\0", "\U0010ffff"):
        steps += [{"create_budget": {"node_id": n, "parent_id": p}} for n, p in ((parent, "R"), (child, parent))]
    steps += [{"close_budget": {"node_id": "a"}}, {"close_budget": {"node_id": "a\0"}}]
    for node_id, state in ("bc", "CLOSED"), ("c", "OPEN"), ("\U0010ffff", "CLOSED"):
        steps.append({"query": {"node_id": node_id}, "gets": {"state": state}})
    with closing(Rig(tmp_path)) as rig:
        play(steps, lambda line: rig.restart() or rig.apply(line))


def test_a_crash_leaves_no_hole_between_unlogged_writes_and_a_logged_one(tmp_path):
    with closing(Store(tmp_path / "live")) as store:
        for name, logged in ("A", False), ("B", True), ("C", False):
            store.load([], {name.encode(): b""}, logged=logged)
        shutil.copytree(store.folder, tmp_path / "crashed")
    with closing(Store(tmp_path / "crashed")) as store:
        assert [key for key, _ in store.scan(b"A", b"D", 3)] == [b"A", b"B"]


def test_a_store_has_one_writer(tmp_path):
    with closing(Store(tmp_path)), pytest.raises(StoreError, match=str(tmp_path)) as raised:
        Store(tmp_path)
    assert not raised.value.is_damage


def test_a_state_in_a_newer_format_is_not_used(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.load([(KEY, Checkpoint(format=FORMAT + 1).encode())], {})
        with pytest.raises(Halt, match="Upgrade"):
            Engine(store)
