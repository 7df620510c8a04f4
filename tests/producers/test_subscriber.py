import asyncio
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from confluent_kafka import TopicPartition

from earmark._feed import read_topic
from earmark._link import open_link
from earmark._subscriber import Gap, Subscriber
from earmark_schemas.codec import Codec
from earmark_schemas.commands import Adjust, CorrectCost, OpenTask, Quantity
from earmark_schemas.errors import EarmarkError
from tests.traffic import commit, create, finish, new_id, settle
from tests.workers import eventually


@pytest.fixture
def link(shared_target, root):
    with open_link(shared_target) as opened:
        opened.ask(create(root, corrections="MANUAL", settlement_window_ms=1), timeout_seconds=60)
        yield opened


@pytest.fixture
def subscribe(shared_target, link, root):
    """Subscribers of one group, which starts after the rows of other tests."""
    assert list(Subscriber(shared_target, root, from_start=False, until_end=True)) == []
    return lambda until_end=True: Subscriber(shared_target, root, until_end=until_end)


def costs(rows, root):
    return [row.money_nanos for row in rows if row.root_id == root]


def test_a_row_is_acknowledged_only_once_it_was_handled(subscribe, link, root):
    settle(link, root, [1, 2, 3, 4, 5])
    with pytest.raises(ZeroDivisionError), subscribe() as rows:
        for row in rows:
            if costs([row], root) == [2]:
                raise ZeroDivisionError
    with subscribe() as rows:
        assert next(row.money_nanos for row in rows if row.root_id == root) == 2
    # With no `with`, a break cannot be told from an exception.
    assert next(row.money_nanos for row in subscribe() if row.root_id == root) == 3
    assert costs(subscribe(), root) == [3, 4, 5]
    assert costs(subscribe(), root) == []


def test_asyncio_follows_new_rows_and_a_cancelled_handler_gets_its_row_again(subscribe, link, root):
    async def handle(seen):
        async with subscribe(until_end=False) as rows:
            await asyncio.to_thread(settle, link, root, [1, 2, 3])
            async for row in rows:
                seen += costs([row], root)
                if seen == [1, 2]:
                    asyncio.current_task().cancel()
                    await asyncio.sleep(60)

    async def main():
        await asyncio.wait([asyncio.create_task(handle(seen := []))])
        return seen, costs([row async for row in subscribe()], root)

    assert asyncio.run(main()) == ([1, 2], [2, 3])


def test_a_new_group_gets_flat_rows_that_add_up_to_the_actual(shared_target, link, root):
    task = link.ask(OpenTask(id=new_id(), root_id=root, path=f"{root}/ticket")).node_id
    labels, operator = {"provider": "openai", "model": "gpt"}, {"root_id": root, "authority": root, "actor": "ops"}
    link.ask(commit(root, "measured", 5000, node_id=task, labels=labels))
    link.ask(finish(root, "measured", 120, details={"input_tokens": 30, "cache_read_tokens": 20, "output_tokens": 4}))
    link.ask(commit(root, "silent", 900, timeout_ms=1))
    eventually(lambda: list(read_topic(shared_target, "settled-conservatively", root_id=root)))
    link.ask(CorrectCost(id=new_id(), attempt_id="silent", actual=[Quantity(100, "MONEY")], **operator))
    link.ask(Adjust(id=new_id(), node_id=root, amounts={"MONEY": 2 * 10**9}, note="invoice", **operator))

    rows = {(r.kind, r.basis): r for r in Subscriber(shared_target, root, until_end=True) if r.root_id == root}
    assert {key: row.money for key, row in rows.items()} == {
        ("SETTLEMENT", "MEASURED"): Decimal("0.00000012"),
        ("SETTLEMENT", "CONSERVATIVE"): Decimal("0.0000009"),
        ("CORRECTION", "CONSERVATIVE"): Decimal("-0.0000008"),
        ("ADJUSTMENT", "MEASURED"): 2,
    }
    measured = rows["SETTLEMENT", "MEASURED"].as_dict()
    expected = {"task_path": f"{root}/ticket", "money": "0.00000012", "reclaimed_nanos": 4880, "input_tokens": 30}
    assert measured.items() >= (labels | expected | {"cache_read_tokens": 20, "cache_write_tokens": 0}).items()
    assert json.loads(measured["ancestor_path"]) == [root, task]
    assert rows["SETTLEMENT", "CONSERVATIVE"].input_tokens is None
    assert (rows["ADJUSTMENT", "MEASURED"].note, rows["CORRECTION", "CONSERVATIVE"].actor) == ("invoice", "ops")

    warehouse = sqlite3.connect(":memory:")
    warehouse.execute(f"create table costs ({', '.join(measured)}, primary key (id))")
    upsert = f"insert or replace into costs values ({', '.join(f':{name}' for name in measured)})"
    warehouse.executemany(upsert, [row.as_dict() for row in rows.values()] * 2)
    assert warehouse.execute("select sum(money_nanos) from costs").fetchone() == (2 * 10**9 + 220,)
    warehouse.close()


@pytest.mark.parametrize("group", ["", "../up", "a b", ".hidden"])
def test_a_group_needs_a_plain_name(tmp_path, group):
    with pytest.raises(EarmarkError, match="letters, digits"):
        Subscriber(tmp_path, group)


def test_a_folder_has_one_live_member_per_group_who_may_start_first(tmp_path, monkeypatch):
    monkeypatch.setattr("earmark._folder_member._OWNER_WAIT_SECONDS", 0)
    with Subscriber(tmp_path, "a.b") as rows, open_link(tmp_path) as link:
        with pytest.raises(EarmarkError, match="one live member"):
            next(iter(Subscriber(tmp_path, "a.b")))
        link.ask(create("acme"))
        settle(link, "acme", [7])
        assert next(iter(rows)).money_nanos == 7
        assert costs(Subscriber(tmp_path, "a.c", until_end=True), "acme") == [7]


@pytest.fixture
def publish(cluster, tmp_path):
    """Writes to `settled` the records with these sequence numbers, each of which costs its number."""
    with open_link(tmp_path) as link:
        link.ask(create("acme"))
        settle(link, "acme", range(1, 61))
    values = {record.sequence: Codec().encode(record.message) for record in read_topic(tmp_path, "settled")}
    producer = cluster.producer()

    def write(numbers, partition=0):
        for n in numbers:
            sequence = str(n - 20 * partition)
            producer.produce(cluster.topic("settled"), values[n], b"acme", partition, headers={"seq": sequence})
        assert producer.flush(60) == 0

    return write


def test_a_gap_stops_the_group_until_it_is_accepted(cluster, publish):
    publish([1, 2, 4, 5])
    seen, gaps = [], []
    for _ in range(2):
        with pytest.raises(Gap, match="number 3 should be next, but the next is 4"):
            seen.extend(row.money_nanos for row in Subscriber(cluster, "g", until_end=True))
    assert seen == [1, 2]
    assert costs(Subscriber(cluster, "g", until_end=True, on_gap=gaps.append), "acme") == [4, 5]
    assert [(gap.topic, gap.partition, gap.expected, gap.found) for gap in gaps] == [("settled", 0, 3, 4)]


def test_what_retention_took_unread_is_a_gap(cluster, publish):
    publish([1])
    assert costs(Subscriber(cluster, "g", until_end=True), "acme") == [1]
    publish([2, 3, 4])
    admin = cluster.admin()
    for deleted in admin.delete_records([TopicPartition(cluster.topic("settled"), 0, 4)]).values():
        deleted.result()
    with pytest.raises(Gap, match="deleted records that this group had not read"):
        list(Subscriber(cluster, "g", until_end=True))
    publish([5])
    with pytest.raises(Gap, match="number 2 should be next, but the next is 5"):
        list(Subscriber(cluster, "g", until_end=True))
    assert costs(Subscriber(cluster, "new", until_end=True), "acme") == [5]
    assert cluster.topic("subscriber.g") in {group.group_id for group in admin.list_consumer_groups().result().valid}


def test_members_share_the_partitions_and_hand_them_over_without_loss_or_repeat(cluster, publish):
    members, seen = [Subscriber(cluster, "g"), Subscriber(cluster, "g")], [[], []]

    def publish_to_all(start, end):
        for partition in range(3):
            publish(range(20 * partition + start, 20 * partition + end), partition)
        eventually(lambda: len(seen[0] + seen[1]) >= 3 * (end - 1))

    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(seen[0].extend, (row.money_nanos for row in members[0]))
            publish_to_all(1, 8)
            second = pool.submit(seen[1].extend, (row.money_nanos for row in members[1]))
            eventually(lambda: members[1]._member and members[1]._member.handled)
            publish_to_all(8, 15)
            members[0].stop()
            first.result()
            shared = len(seen[1])
            publish_to_all(15, 21)
        finally:
            for member in members:
                member.stop()
        second.result()
    assert shared in (7, 14)
    assert sorted(seen[0] + seen[1]) == list(range(1, 61))
