import json
import re

from confluent_kafka import TopicPartition

from earmark_schemas.topics import partition_for
from tests.examples.helpers import EXAMPLES
from tests.workers import eventually

PAGE = (EXAMPLES.parent / "docs" / "protocol.md").read_text()


def test_the_keys_to_check_a_partitioner_by_are_right():
    keys = re.findall(r"^\| `(\w+)` \| (\d+) \|$", PAGE, re.MULTILINE)
    assert len(keys) == 3
    assert keys == [(key, str(partition_for(key, 12))) for key, _ in keys]


def test_the_commands_get_the_decisions_shown(shared_cluster, budgets, root):
    blocks = re.findall(r"^```json\n(.*?)^```", PAGE.replace('"acme"', f'"{root}"'), re.MULTILINE | re.DOTALL)
    budgets.create(root)
    decisions = TopicPartition(shared_cluster.topic("decisions"), partition_for(root, 3))
    producer, consumer = shared_cluster.producer(), shared_cluster.consumer()
    _, decisions.offset = consumer.get_watermark_offsets(decisions)
    consumer.assign([decisions])

    assert len(blocks) == 4
    for command, expected in zip(blocks[::2], map(json.loads, blocks[1::2]), strict=True):
        producer.produce(shared_cluster.topic("attempts"), command, root)
        answer = eventually(lambda: consumer.poll(1))
        while dict(answer.headers())["id"] != expected["id"].encode():
            answer = eventually(lambda: consumer.poll(1))
        assert json.loads(answer.value()) == expected
    consumer.close()
    assert budgets.budget(root).balance().actual * 100 == 2
