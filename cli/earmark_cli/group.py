"""What Kafka knows of the reducers' consumer group."""

from typing import Final

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError

from earmark_reducer.topics import Admin

REDUCERS: Final = "reducer"
_TIMEOUT_SECONDS: Final = 10


def reducers_running(admin: Admin) -> int:
    """One that was killed counts until its session ends, a few seconds later."""
    group = admin.cluster.topic(REDUCERS)
    asked = admin.client.describe_consumer_groups([group], request_timeout=_TIMEOUT_SECONDS)
    found = admin.result(asked[group], f"describe the group {group}", unless=KafkaError.GROUP_ID_NOT_FOUND)
    return len(found.members) if found else 0


def reported_offsets(admin: Admin) -> dict[tuple[str, int], int]:
    """How far the reducers had got a second or two ago, by each input's full name and partition."""
    group = admin.cluster.topic(REDUCERS)
    asked = admin.client.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(group)], request_timeout=_TIMEOUT_SECONDS
    )
    found = admin.result(asked[group], f"read the offsets of the group {group}")
    return {(each.topic, each.partition): each.offset for each in found.topic_partitions}
