"""Where a ledger is, and how to make Kafka clients for it."""

import logging
import os
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from re import fullmatch
from typing import TYPE_CHECKING, Any, Final, TypeVar

from earmark_schemas.codec import Codec
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import DEFAULT_PREFIX

if TYPE_CHECKING:
    from confluent_kafka import Consumer, Producer
    from confluent_kafka.admin import AdminClient

_Client = TypeVar("_Client")
_ENVIRONMENT: Final = "EARMARK_KAFKA_"
_REGISTRY: Final = "schema.registry."
_SERVER: Final = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
# The guarantees rest on these, so users cannot set them.
_PRODUCER: Final = {"enable.idempotence": True, "acks": "all", "partitioner": "murmur2_random"}
_CONSUMER: Final = {"isolation.level": "read_committed", "enable.auto.commit": False, "check.crcs": True}
_OURS: Final = {
    *_PRODUCER,
    *_CONSUMER,
    *("request.required.acks", "transactional.id", "group.id", "auto.offset.reset", "enable.partition.eof"),
    *("logger", "log_level", "log.connection.close"),
}
_DEFAULTS: Final = {"client.id": "earmark", "socket.nagle.disable": True, "reconnect.backoff.max.ms": 1000}
_FETCHING: Final = {"fetch.error.backoff.ms": 50, "fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 8192}


class _Hush(logging.Filter):
    """In an outage every client fails again several times a second. Each kind of line is let through twice a minute."""

    def __init__(self) -> None:
        self._next_at: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        facility = record.args[0] if isinstance(record.args, tuple) and record.args else None
        if record.levelno > logging.DEBUG:
            if record.created < self._next_at.get(facility, 0):
                return False
            self._next_at[facility] = record.created + 30
        return True


logging.getLogger("earmark.kafka").addFilter(_Hush())


@dataclass(frozen=True)
class Cluster:
    """A ledger on Kafka. Each factory takes the caller's own settings, which the user's properties override."""

    servers: str
    prefix: str = DEFAULT_PREFIX
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"kafka://{self.servers}"

    def topic(self, name: str) -> str:
        return self.prefix + name

    def producer(self, settings: Mapping[str, Any] = {}) -> "Producer":
        from confluent_kafka import Producer

        return self._client(Producer, {**_PRODUCER, **settings})

    def consumer(self, settings: Mapping[str, Any] = {}) -> "Consumer":
        """Without a `group.id` it is only for `assign`, and needs only to describe the group `reader`."""
        from confluent_kafka import Consumer

        unnamed = {"group.id": self.topic("reader"), "auto.offset.reset": "error"}
        return self._client(Consumer, {**unnamed, **_FETCHING, **_CONSUMER, **settings})

    def admin(self, settings: Mapping[str, Any] = {}) -> "AdminClient":
        from confluent_kafka.admin import AdminClient

        return self._client(AdminClient, settings)

    def codec(self) -> Codec:
        settings = {k.removeprefix(_REGISTRY): v for k, v in self.properties.items() if k.startswith(_REGISTRY)}
        if not settings:
            return Codec()
        from earmark_schemas.registry import SchemaRegistry

        return Codec(SchemaRegistry(settings))

    def _client(self, make: Callable[[dict[str, Any]], _Client], settings: Mapping[str, Any]) -> _Client:
        from confluent_kafka import KafkaException

        config = {"bootstrap.servers": self.servers, "logger": logging.getLogger("earmark.kafka"), **_DEFAULTS}
        config |= {**settings, **{k: v for k, v in self.properties.items() if not k.startswith(_REGISTRY)}}
        try:
            return make(config)
        except KafkaException as error:
            cause = error.args[0]
            # The client drops the callback's own exception, which is as well: it may quote a secret.
            hint = ". Check that oauth_cb returns (token, expiry) without raising." if "OAuth" in cause.str() else ""
            raise EarmarkError(f"Kafka's client could not start: {cause.str()}{hint}") from None


def locate(
    url: str | None = None, prefix: str | None = None, properties: Mapping[str, Any] | None = None
) -> Cluster | Path:
    """The cluster or the folder that a URL names. What is not given comes from the EARMARK_* variables."""
    url = (url or os.environ.get("EARMARK_URL", "")).strip()
    scheme, _, rest = url.partition(":")
    if scheme.lower() == "file" and (folder := rest.removeprefix("//")):
        return Path(folder).expanduser().absolute()
    servers = rest.rstrip("/")
    if scheme.lower() != "kafka" or not fullmatch(f"//{_SERVER}(?:,{_SERVER})*", servers):
        # The URL is not quoted, as a wrong one may hold a password.
        raise EarmarkError(
            "Give the ledger's URL as kafka://HOST:PORT[,HOST:PORT] or file:FOLDER, or set EARMARK_URL. "
            "Credentials go in Kafka properties, such as EARMARK_KAFKA_SASL_PASSWORD."
        )
    prefix = os.environ.get("EARMARK_PREFIX", DEFAULT_PREFIX) if prefix is None else prefix
    if not fullmatch(r"[A-Za-z0-9._-]{0,200}", prefix):
        raise EarmarkError(f"The topic prefix {prefix!r} may hold only letters, digits, '.', '_' and '-'.")
    return Cluster(servers[2:], prefix, _properties(properties or {}))


def _properties(given: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for variable, value in os.environ.items():
        if variable.startswith(_ENVIRONMENT):
            name = variable.removeprefix(_ENVIRONMENT).lower()
            merged[name if name == "oauth_cb" else name.replace("_", ".")] = value
    merged |= given
    if ours := sorted(_OURS.intersection(merged)):
        raise EarmarkError(
            f"Earmark sets the Kafka property {ours[0]} itself, as its guarantees rest on it. Remove it."
        )
    if isinstance(callback := merged.get("oauth_cb"), str):
        try:
            merged["oauth_cb"] = pkgutil.resolve_name(callback)
        except (ImportError, AttributeError, ValueError):
            raise EarmarkError("oauth_cb must name a function that can be imported, as module:function.") from None
    return merged
