"""Schema Registry framing, against confluent-kafka's own mock and its own Avro serializers. No real registry runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from earmark._feed import read_topic
from earmark._link import open_link
from earmark._subscriber import Subscriber
from earmark_cli.broker import HOST, free_port
from earmark_reducer.plant import Settings
from earmark_reducer.stats import Stats
from earmark_reducer.worker import Worker
from earmark_schemas.codec import FOLDER, Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import Unreadable
from earmark_schemas.registry import RegistryUnavailable
from tests.traffic import commit, create, finish, query, settle

MOCK = {"schema.registry.url": "mock://"}
CONTEXT = SerializationContext("topic", MessageField.VALUE)
BY_RECORD = {"subject.name.strategy": record_subject_name_strategy}


@pytest.fixture
def registry(monkeypatch):
    """Each mock has a store of its own, so all clients are given this one."""
    shared = SchemaRegistryClient.new_client({"url": "mock://"})
    monkeypatch.setattr(SchemaRegistryClient, "new_client", lambda _: shared)
    return shared


def codec():
    return Cluster("unused", properties=MOCK).codec()


def test_confluents_deserializer_reads_what_we_write(registry):
    read = AvroDeserializer(registry, conf=BY_RECORD)
    assert read(codec().encode(commit("acme", "a", 70)), CONTEXT)["amounts"] == {"MONEY": 70}
    assert read(codec().encode(finish("acme", "a", 7)), CONTEXT)["cost"]["actual"] == [{"amount": 7, "units": "MONEY"}]
    assert sorted(registry.get_subjects()) == ["earmark.CommitAttempt", "earmark.FinishAttempt"]


def test_we_read_what_confluents_serializer_writes(registry):
    write = AvroSerializer(registry, (FOLDER / "CommitAttempt.avsc").read_text(), conf=BY_RECORD)
    command = commit("acme", "a", 70, labels={"team": "red"})
    assert codec().decode(write(msgspec.to_builtins(command), CONTEXT)) == command


def test_a_registry_codec_also_reads_single_objects_but_not_the_reverse(registry):
    command = query("acme")
    assert codec().decode(Codec().encode(command)) == command
    with pytest.raises(Unreadable, match="no registry is set"):
        Codec().decode(codec().encode(command))


def test_an_unknown_or_foreign_schema_is_the_records_fault(registry):
    foreign = {"type": "record", "name": "Order", "fields": []}
    for schema, why in [
        (Schema(json.dumps(foreign), "AVRO"), "not known here"),
        (Schema('syntax = "proto3";', "PROTOBUF"), "not one of Earmark's"),
    ]:
        with pytest.raises(Unreadable, match=why):
            codec().decode(b"\0" + registry.register_schema(schema.schema_type, schema).to_bytes(4))
    with pytest.raises(Unreadable, match="no schema with id 999"):
        codec().decode(b"\0" + (999).to_bytes(4))


def test_a_registry_that_is_down_is_not_the_records_fault_and_shows_no_password():
    settings = {"url": f"http://{HOST}:{free_port()}", "basic.auth.user.info": "me:hunter2", "max.retries": "0"}
    down = Cluster("unused", properties={f"schema.registry.{name}": value for name, value in settings.items()}).codec()
    for use in lambda: down.decode(b"\0\0\0\0\1"), lambda: down.encode(query("acme")):
        with pytest.raises(RegistryUnavailable) as raised:
            use()
        assert "hunter2" not in str(raised.value)


def test_a_link_a_reducer_and_a_subscriber_all_use_the_framing(registry, cluster, tmp_path):
    framed = replace(cluster, properties=MOCK)
    worker = Worker(framed, Settings(tmp_path, False, 1000, [], []), Stats(0))
    with ThreadPoolExecutor() as pool, open_link(framed) as link:
        running = pool.submit(worker.run)
        try:
            link.ask(create("acme"), timeout_seconds=60)
            settle(link, "acme", [3, 4])
        finally:
            worker.stop()
        running.result()
    assert [row.money_nanos for row in Subscriber(framed, "g", until_end=True)] == [3, 4]
    first_bytes = []
    for topic in "budgets", "attempts", "decisions", "settled":
        list(read_topic(framed, topic, keep=lambda value: first_bytes.append(value[0])))
    assert first_bytes == [0] * (1 + 4 + 5 + 2)
