"""The least that each role must be allowed to do on Kafka. Read and Write each imply Describe."""

from typing import Final, Literal

import msgspec

from earmark_schemas import topics
from earmark_schemas.topics import ALL, CHANGELOG, INPUTS, LEDGER, OUTPUTS, SETTLEMENTS


class Grant(msgspec.Struct, frozen=True):
    resource: Literal["topic", "group", "transactional-id"]
    operations: tuple[str, ...]
    names: tuple[str, ...]  # Without the ledger's prefix.
    pattern: Literal["literal", "prefixed"] = "literal"


# librdkafka looks up a consumer's group, and reports a refusal, even if it never joins it.
_READER: Final = Grant("group", ("Describe",), ("reader",))

ROLES: Final = {
    "reducer": [
        # It writes ticks to the inputs.
        Grant("topic", ("Read", "Write", "DescribeConfigs"), (*INPUTS, CHANGELOG)),
        Grant("topic", ("Write", "DescribeConfigs"), OUTPUTS),
        Grant("group", ("Read",), ("reducer",)),
        Grant("transactional-id", ("Write",), ("reducer-",), "prefixed"),
    ],
    "operator": [
        Grant("topic", ("Write",), (topics.BUDGETS,)),
        Grant("topic", ("Read",), OUTPUTS),
        _READER,
        # These two are for `earmark doctor`.
        Grant("topic", ("Describe", "DescribeConfigs"), ALL),
        Grant("group", ("Describe",), ("reducer",)),
    ],
    "executor": [
        Grant("topic", ("Write",), (topics.ATTEMPTS, topics.OBSERVATIONS)),
        Grant("topic", ("Read",), (topics.DECISIONS,)),
        _READER,
    ],
    "subscriber": [
        Grant("topic", ("Read",), SETTLEMENTS),
        Grant("group", ("Read",), ("subscriber.",), "prefixed"),
    ],
    "backup": [
        # It counts the commands that are unread.
        Grant("topic", ("Read",), (*INPUTS, CHANGELOG, LEDGER)),
        Grant("topic", ("Describe",), ALL),
        _READER,
    ],
}
