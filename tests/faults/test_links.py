"""A worker's link to Kafka fails in the middle of a commit or a takeover."""

import signal
from dataclasses import replace

import pytest

from earmark._brokers import Brokers
from earmark_reducer.topics import Admin, Unreachable
from tests.faults.proxy import INIT_PRODUCER_ID, LIST_OFFSETS, METADATA, Hangups, LateEndTxn
from tests.faults.traffic import Traffic
from tests.workers import eventually

FENCED = 47, 90  # INVALID_PRODUCER_EPOCH and PRODUCER_FENCED.


@pytest.mark.parametrize("hangups", [0, 4])
def test_a_late_endtxn_is_refused_and_tears_nothing(proxied, network, puppet, hangups):
    """KAFKA-17754. After two hang-ups that look alike, librdkafka stops logging them."""
    worker = puppet(proxied)
    if hangups:
        network.lay(Hangups(worker.name, INIT_PRODUCER_ID, hangups))
    worker.start()
    with Traffic(proxied) as traffic:
        late = network.lay(LateEndTxn(worker.name, "-a"))
        assert late.done.result(60) in FENCED
        traffic.flow()
        assert traffic.violations() == {}


def test_a_late_endtxn_would_tear_a_transaction_of_the_same_epoch(proxied, network, puppet):
    worker = puppet(proxied, broken="epochs").start()
    with Traffic(proxied) as traffic:
        # It tears nothing if it comes too soon, or meets a transaction that has only one partition to write to.
        eventually(lambda: network.lay(LateEndTxn(worker.name)).done.result(60) == 0 and _was_upset(worker, traffic))
        assert "sequence broken" in traffic.violations()


def _was_upset(worker, traffic):
    traffic.flow()
    return worker.status()["takeovers"] > [1]


def test_a_lost_request_for_an_offset_is_not_taken_for_an_answer(proxied, network):
    """librdkafka reports success and the offset -1001. A takeover would restore nothing, and then serve."""
    admin = Admin(cluster := replace(proxied, properties={"client.id": "asker"}))
    Brokers(cluster, 60).ends("changelog", [0])  # A new partition takes a moment to have a leader.
    network.lay(Hangups("asker", LIST_OFFSETS, 1))
    with pytest.raises(Unreachable):
        admin.offset("changelog", 0)
    assert admin.offset("changelog", 0) == 0
    network.lay(Hangups("asker", LIST_OFFSETS, 1))
    assert Brokers(cluster, 60).ends("ledger", [0]) == {0: 0}


def test_a_worker_joins_its_group_although_a_request_for_metadata_is_lost(proxied, network, puppet):
    """librdkafka would wait for the answer until its next refresh, five minutes later."""
    worker = puppet(proxied)
    # Only the group's consumer asks about this topic alone: an array of one, whose length is written as two.
    topic = proxied.topic("budgets").encode()
    lost = network.lay(Hangups(worker.name, METADATA, 1, b"\2" + bytes(16) + bytes([len(topic) + 1]) + topic))
    worker.start()
    assert lost.done.done()


def test_a_silent_coordinator_does_not_hold_up_a_stop(proxied, network, puppet):
    worker = puppet(proxied).start()
    with Traffic(proxied):
        worker.arm("flushed", signal.SIGSTOP)
        worker.await_freeze()
        network.delay(worker.name, 600)
        worker.resume()
        worker.stop()


def test_a_broker_that_dies_in_a_transaction_hangs_neither_the_worker_nor_its_stop(proxied, own_broker, puppet):
    """librdkafka 5456, which is about sending offsets in a transaction. A worker sends none. This ends the broker."""
    worker = puppet(proxied).start()
    with Traffic(proxied):
        worker.arm("flushed", signal.SIGSTOP)
        worker.await_freeze()
        own_broker[0].kill()
        worker.resume()
        eventually(lambda: not worker.status()["serving"])
        assert worker.get("/healthz")
        assert not worker.get("/readyz")
        worker.stop()
