import json
from contextlib import closing

import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AclOperation

import earmark as sdk
from earmark._feed import read_topic
from earmark._link import open_link
from earmark_cli.backup.archive import Reader
from earmark_cli.backup.exporting import export
from earmark_cli.backup.importing import restore
from earmark_cli.doctor.cluster import examine_cluster
from earmark_schemas import topics
from earmark_schemas.commands import UpdateBudget
from earmark_schemas.errors import EarmarkError
from tests.brokers import ADMIN, password
from tests.traffic import TOKEN, commit, create, finish, new_id, query
from tests.workers import Worker, earmark, eventually, flags


def connect(cluster):
    return sdk.connect(str(cluster), properties=cluster.properties, timeout_seconds=60)


def ask(cluster, *commands, topic=None):
    with open_link(cluster) as link:
        return [link.ask(command, topic, 60) for command in commands][-1]


def writable(cluster):
    producer, allowed = cluster.producer({"enable.idempotence": False}), set()
    for name in topics.ALL:
        producer.produce(cluster.topic(name), on_delivery=lambda error, _, name=name: error or allowed.add(name))
    assert producer.flush(60) == 0
    return allowed


def readable(cluster):
    found = {}
    with closing(cluster.consumer({"enable.partition.eof": True})) as consumer:
        visible = consumer.list_topics(timeout=60).topics
        consumer.assign([TopicPartition(name, 0, 0) for name in visible if name.startswith(cluster.prefix)])

        def heard_of_all():
            while (message := consumer.poll(0.1)) is not None:
                code = message.error() and message.error().code()
                if message.topic() and code in (KafkaError._PARTITION_EOF, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                    found[message.topic().removeprefix(cluster.prefix)] = code == KafkaError._PARTITION_EOF
                if len(found) == len(consumer.assignment()):
                    return True

        eventually(heard_of_all)
    return {name for name, allowed in found.items() if allowed}


def test_json_lists_the_same_acls_and_bad_roles_are_named():
    lines = [json.loads(line) for line in earmark("acls", "Executor=User:CN=a b", "--json").stdout.splitlines()]
    assert {(line["principal"], line["operation"], line["name"]) for line in lines} == {
        ("User:CN=a b", "Write", "earmark.attempts"),
        ("User:CN=a b", "Write", "earmark.cost-observations"),
        ("User:CN=a b", "Read", "earmark.decisions"),
        ("User:CN=a b", "Describe", "earmark.reader"),
    }
    assert "is not a role" in earmark("acls", "agent").stderr
    assert "User:NAME" in earmark("acls", "executor=agents").stderr


def test_an_executor_commits_and_settles_timers_fire_and_a_subscriber_hears(secured, reducer, root):
    ask(secured.as_user("operator"), create(root, settlement_window_ms=200))
    executor = connect(secured.as_user("executor"))
    with executor, executor.task(f"{root}/job") as task, task.attempt("search", money="2") as attempt:
        attempt.report(money="1")
    assert ask(secured.as_user("executor"), commit(root, "forgotten", timeout_ms=200)).code == "OK"
    with connect(secured.as_user("subscriber")) as client:
        rows = (row for row in client.subscribe("finance") if row.root_id == root)
        assert {next(rows).basis, next(rows).basis} == {"MEASURED", "CONSERVATIVE"}


def test_an_executor_cannot_raise_a_limit(secured, reducer, root):
    executor = secured.as_user("executor")
    ask(secured.as_user("operator"), create(root, 5))
    raising = UpdateBudget(id=new_id(), root_id=root, node_id=root, authority=root, limits={"MONEY": 10**9})
    with pytest.raises(EarmarkError, match="earmark acls"):
        ask(executor, raising)
    assert ask(executor, raising, topic="attempts").code == "NOT_AUTHORISED"
    assert ask(executor, query(root)).balances["MONEY"].limit == 5


@pytest.mark.parametrize(
    ("role", "writes", "reads"),
    [
        ("executor", {"attempts", "cost-observations"}, {"decisions"}),
        ("operator", {"budgets"}, set(topics.OUTPUTS)),
        ("subscriber", set(), set(topics.SETTLEMENTS)),
    ],
)
def test_no_client_can_write_a_settlement_or_read_a_token(secured, role, writes, reads):
    assert (writable(secured.as_user(role)), readable(secured.as_user(role))) == (writes, reads)


def test_operators_verbs_work_with_their_rights_and_say_what_is_missing_without(secured, reducer, root):
    operator, stranger = secured.as_user("operator"), secured.as_user("stranger")
    ask(operator, create(root))
    for verb in ["set-limit", root, "$5"], ["status"], ["audit"], ["doctor", "--timeout=60"]:
        done = earmark(*verb, *flags(operator))
        assert done.returncode == 0, done.stdout + done.stderr
    done = earmark("freeze", root, *flags(stranger))
    assert (done.returncode, "earmark acls" in done.stderr) == (1, True)
    assert "earmark acls" in list(examine_cluster(stranger, 60))[1].remedy
    with connect(stranger) as client, pytest.raises(EarmarkError, match="earmark acls"):
        list(client.subscribe("finance", until_end=True))
    # An operator may read the settlements, but has no group.
    with connect(operator) as client, pytest.raises(EarmarkError, match="GROUP_AUTHORIZATION_FAILED"):
        list(client.subscribe("finance", until_end=True))


def test_a_backup_needs_only_its_role_and_an_import_the_reducers(secured, reducer, root, tmp_path):
    ask(secured.as_user("operator"), create(root))
    with pytest.raises(EarmarkError, match="earmark acls"):
        export(secured.as_user("operator"), tmp_path / "backup")
    taken = export(secured.as_user("backup"), tmp_path / "backup")
    secured.set_up("restored.")
    restore(Reader(tmp_path / "backup"), secured.as_user("reducer", "restored."))
    assert len(list(read_topic(secured.as_user("operator", "restored."), "ledger"))) >= taken.events > 0


def test_a_denied_tick_halts_the_reducer_with_its_remedy(secured, tmp_path):
    tick = "User:reducer", "deaf.cost-observations", AclOperation.WRITE
    secured.set_up("deaf.", lambda acl: (acl.principal, acl.name, acl.operation) != tick)
    worker = Worker(secured.as_user("reducer", "deaf."), tmp_path)
    try:
        said = worker.start(wait=False).halted()
    finally:
        worker.kill()
    assert "write ticks to deaf.cost-observations" in said
    assert "earmark acls" in said


def test_no_token_or_password_is_published_stored_logged_or_measured(secured, reducer, root):
    ask(secured.as_user("operator"), create(root))
    executor, admin = secured.as_user("executor"), secured.as_user(ADMIN)
    producer = executor.producer()
    malformed = {"type": "finish_attempt", "id": "x", "root_id": root, "attempt_id": "a", "attempt_token": TOKEN}
    for value in TOKEN, json.dumps(malformed | {"outcome": TOKEN}), json.dumps(malformed | {TOKEN: 1}):
        for key in root, TOKEN:
            producer.produce(executor.topic("attempts"), value, key)
    assert producer.flush(60) == 0
    answer = ask(executor, finish(root, "early", 1), commit(root, "a"), finish(root, "a", 1), finish(root, "a", 2))
    assert answer.code == "OBSERVATION_CONFLICTING"

    seen = [reducer.log.read_bytes(), reducer.get("/metrics").encode(), repr(executor).encode()]
    left = {(admin.topic(name), at) for name in (*topics.OUTPUTS, topics.CHANGELOG) for at in range(2)}
    with closing(admin.consumer({"enable.partition.eof": True})) as consumer:
        consumer.assign([TopicPartition(*place, 0) for place in left])
        while left:
            if (message := consumer.poll(1)) is not None and message.error():
                left.discard((message.topic(), message.partition()))
            elif message is not None:
                seen.append(repr((message.key(), message.value(), message.headers())).encode())
    everything = b"".join(seen).decode()
    assert root in everything
    assert not [secret for secret in (TOKEN, password("reducer"), password("executor")) if secret in everything]
