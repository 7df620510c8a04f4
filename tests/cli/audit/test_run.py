"""Whole audits, of sound ledgers and of ledgers that have been tampered with."""

import shutil
import threading
from contextlib import closing
from itertools import count

import pytest
from msgspec.structs import replace

from earmark._feed import read_topic
from earmark._link import open_link
from earmark_cli.audit import audit
from earmark_reducer import checkpoint
from earmark_reducer.local import STORE, record_key
from earmark_reducer.store import Store
from earmark_schemas.events import AttemptCommitted, AttemptCostSettled
from earmark_schemas.topics import LEDGER, SEQUENCE_HEADER, SETTLED, SETTLEMENTS, partition_for
from tests.cli.histories import CODEC, random_commands, record, run, run_json, story, timed
from tests.workers import eventually


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    record(folder, random_commands(3, 250))
    return folder


def events_of(target, topic=LEDGER):
    return [found.message for found in read_topic(target, topic)]


def rewritten(sound, folder, topic, events):
    """A copy of the ledger with these events on a topic, numbered without a gap."""
    shutil.copytree(sound, folder)
    with closing(Store(folder / STORE)) as store:
        mark = store.checkpoint()
        mark.sequences[topic] = len(events)
        values = {record_key(topic, number): CODEC.encode(event) for number, event in enumerate(events, 1)}
        store.load([(checkpoint.KEY, mark.encode())], values)
    return folder


def test_a_sound_ledger_passes_with_everything_compared(sound):
    (verdict,) = run_json(sound, "audit")
    assert verdict["ok"] and verdict["events"] == len(events_of(sound))
    assert verdict["settlements_compared"] == verdict["settlements"] > 10
    assert verdict["budgets_compared"] > 1
    assert run(sound, "audit")[1].startswith("The ledger is sound.")


def test_a_dropped_a_doubled_and_an_altered_event_are_each_named(sound, tmp_path):
    events = events_of(sound)
    place, event = next((n, e) for n, e in enumerate(events) if isinstance(e, AttemptCostSettled) and e.actual)
    before, after = events[:place], events[place + 1 :]
    cases = {
        "dropped": ([*before, *after], f"{event.id} should be here"),
        "doubled": ([*before, event, event, *after], f"{event.id} ATTEMPT_COST_SETTLED (ledger, partition 0"),
        "altered": ([*before, replace(event, actual={"MONEY": 10**9}), *after], f"{event.id} ATTEMPT_COST_SETTLED"),
        "relabelled": ([*before, replace(event, labels={"team": "x"}), *after], "copy in settled differs in labels"),
        "cut short": (events[:-1], f"{events[-1].id}: it is missing from the end of the ledger"),
    }
    for name, (tampered, words) in cases.items():
        code, out, _ = run(rewritten(sound, tmp_path / name, LEDGER, tampered), "audit")
        assert code == 1 and words in out, (name, out)


def test_a_settlement_topic_must_agree_with_the_ledger(sound, tmp_path):
    first, second, *rest = copies = events_of(sound, SETTLED)
    invented = replace(copies[-1], id="R:999999")
    cases = {
        "dropped": ([first, *rest], second, "it is missing from settled"),
        "cut short": (copies[:-1], copies[-1], "it is missing from settled"),
        "doubled": ([first, second, second, *rest], second, "it is doubled or out of place"),
        "altered": ([first, replace(second, currency="EUR"), *rest], second, "its copy in settled differs in currency"),
        "invented": ([*copies, invented], invented, "the ledger has no such settlement"),
    }
    for name, (tampered, event, problem) in cases.items():
        finding = audit(rewritten(sound, tmp_path / name, SETTLED, tampered)).finding
        assert (finding.event_id, finding.problem) == (event.id, problem), name


def test_a_change_that_only_the_reducers_state_contradicts_is_caught(tmp_path):
    steps = [
        {"create_budget": {"node_id": "R", "limits": {"MONEY": 100}}},
        {"commit_attempt": {"attempt_id": "a", "node_id": "R", "amounts": {"MONEY": 60}, "timeout_ms": 10**11}},
    ]
    record(tmp_path / "sound", story(steps))
    created, granted = events_of(tmp_path / "sound")
    assert isinstance(granted, AttemptCommitted)
    granted.entries[0].amounts["MONEY"] = 50
    folder = rewritten(tmp_path / "sound", tmp_path / "altered", LEDGER, [created, granted])
    assert audit(folder, live=False).ok
    assert audit(folder).finding.problem == (
        "the events up to here give 'R' committed $0.00000005, but the reducer has $0.00000006"
    )


def test_a_closed_root_is_compared_too(tmp_path):
    record(tmp_path, story([{"create_budget": {"node_id": "R"}}, {"close_budget": {"node_id": "R"}}]))
    assert (verdict := audit(tmp_path)).ok and verdict.budgets_compared == 1


def test_a_folder_with_no_ledger_does_not_pass(tmp_path):
    code, _, errors = run(tmp_path, "audit")
    assert code == 1 and "There is no ledger" in errors


def publish(cluster, topic, numbered):
    producer = cluster.producer()
    for number, event in numbered:
        headers = {SEQUENCE_HEADER: str(number)}
        producer.produce(cluster.topic(topic), CODEC.encode(event), event.root_id, headers=headers)
    assert producer.flush(30) == 0


def test_on_kafka_old_settlements_may_be_gone_but_no_ledger_record_may(sound, cluster):
    events = events_of(sound)
    publish(cluster, LEDGER, enumerate(events, 1))
    for topic in SETTLEMENTS:
        publish(cluster, topic, list(enumerate(events_of(sound, topic), 1))[3:])
    verdict = audit(cluster, live=False)
    assert verdict.ok and verdict.settlements_compared == verdict.settlements - 6

    publish(cluster, LEDGER, [(len(events) + 2, events[-1])])
    finding = audit(cluster, live=False).finding
    assert (finding.topic, finding.partition, finding.offset) == (LEDGER, partition_for("R", 3), len(events))
    assert finding.problem.endswith("so a record before it is missing")


def test_an_audit_is_sound_while_traffic_runs(target):
    stop, rounds = threading.Event(), []

    def work(link):
        for number in count():
            root, name = {"root_id": f"root{number % 4}"}, f"n{number}"
            steps = [
                {"create_budget": root | {"node_id": root["root_id"], "period_limits": {"HOUR": {"MONEY": 10**9}}}},
                {"create_budget": root | {"node_id": name, "parent_id": root["root_id"], "reserve": {"MONEY": 3}}},
                {"commit_attempt": root | {"attempt_id": name, "node_id": name, "amounts": {"MONEY": 9}}},
                {"finish_attempt": root | {"attempt_id": name, "outcome": "SUCCEEDED", "cost": {"MONEY": 2}}},
                {"close_budget": root | {"node_id": f"n{number - 8}"}},
            ]
            for place, (command, topic, _) in enumerate(timed(story(steps))):
                link.ask(replace(command, id=f"{name}-{place}"), topic, 60)
            rounds.append(number)
            if stop.is_set():
                return

    with open_link(target) as link:
        (thread := threading.Thread(target=work, args=[link])).start()
        try:
            eventually(lambda: len(rounds) >= 10)
            verdict = audit(target)
        finally:
            stop.set()
            thread.join()
    assert verdict.finding is None
    assert verdict.roots == 4 and verdict.budgets_compared > 4 and verdict.settlements_compared >= 10
