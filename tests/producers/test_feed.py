from contextlib import closing
from itertools import islice

import msgspec
import pytest

from earmark._feed import read_topic
from earmark._link import open_link
from earmark_schemas.codec import Codec
from earmark_schemas.decisions import BudgetDecision, Decision
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.topics import TICK, partition_for
from tests.traffic import TOKEN, create, settle
from tests.workers import eventually


@pytest.fixture
def link(shared_target, root):
    with open_link(shared_target) as opened:
        opened.ask(create(root), timeout_seconds=60)
        yield opened


def costs(records):
    return [record.message.actual["MONEY"] for record in records]


def test_a_root_is_read_in_order_up_to_the_end_at_the_time_of_the_call(shared_target, link, root):
    link.ask(create(f"{root}-twin"))
    settle(link, f"{root}-twin", [99])
    settle(link, root, range(30))
    eventually(lambda: len(list(read_topic(shared_target, "settled", root_id=root))) == 30)
    steps = []
    records = read_topic(shared_target, "settled", root_id=root, progress=lambda *step: steps.append(step))
    settle(link, root, [30])
    found = list(records)
    assert costs(found) == list(range(30))
    assert {record.key for record in found} == {root}
    assert [record.sequence - found[0].sequence for record in found] == list(range(30))
    assert Codec().decode(found[0].value) == found[0].message
    assert steps[-1][0] == steps[-1][1] >= 30


def test_following_starts_at_the_time_of_the_call(shared_target, link, root):
    settle(link, root, [1])
    with closing(read_topic(shared_target, "settled", from_start=False, until_end=False, root_id=root)) as records:
        settle(link, root, [2, 3])
        assert costs(islice(records, 2)) == [2, 3]


def test_keep_chooses_by_the_bytes(shared_target, link, root):
    settle(link, root, [111, 777])
    assert costs(read_topic(shared_target, "settled", root_id=root, keep=lambda value: b"\x06777" in value)) == [777]


def test_topics_that_cannot_be_read_are_named(tmp_path):
    with pytest.raises(EarmarkError, match="without a prefix"):
        read_topic(tmp_path, "earmark.ledger")
    with pytest.raises(EarmarkError, match="decisions needs Kafka"):
        read_topic(tmp_path, "decisions")
    with pytest.raises(EarmarkError, match="There is no ledger"):
        read_topic(tmp_path, "ledger")


def test_markers_aborts_and_emptiness_neither_show_nor_hang(cluster):
    assert list(read_topic(cluster, "decisions")) == []
    producer = cluster.producer({"transactional.id": cluster.topic("test")})
    producer.init_transactions(60)
    made = BudgetDecision(id="json", node_id="acme", state="OPEN", created=True, currency="USD")
    for partition, value, end in [
        (0, Codec().encode(Decision(id="avro")), producer.commit_transaction),
        (0, Codec().encode(Decision(id="aborted last")), producer.abort_transaction),
        (1, Codec().encode(Decision(id="aborted alone")), producer.abort_transaction),
        (2, msgspec.json.encode(made), producer.commit_transaction),
    ]:
        producer.begin_transaction()
        producer.produce(cluster.topic("decisions"), value, b"acme", partition)
        producer.flush(60)
        end(60)
    found = {record.partition: record.message for record in read_topic(cluster, "decisions")}
    assert found == {0: Decision(id="avro"), 2: made}


def test_an_input_shows_no_token_and_no_tick(shared_cluster, root):
    with open_link(shared_cluster) as link:
        link.ask(create(root), timeout_seconds=60)
        settle(link, root, [5])
    producer = shared_cluster.producer()
    broken = f'{{"type": "finish_attempt", "id": "x", "attempt_token": "{TOKEN}"}}'
    producer.produce(shared_cluster.topic("attempts"), broken.encode(), root.encode(), partition_for(root, 3))
    producer.produce(shared_cluster.topic("budgets"), TICK + b"0123", partition=0)
    producer.flush(60)
    _, finished, unreadable = records = list(read_topic(shared_cluster, "attempts", root_id=root))
    assert finished.message.attempt_token == "***"
    assert isinstance(unreadable.message, Unreadable)
    assert TOKEN not in repr(records)
    assert all(record.key for record in read_topic(shared_cluster, "budgets"))
