"""Schema ids from a Schema Registry. Each schema's subject is its full name, as in RecordNameStrategy."""

import json
from collections.abc import Mapping
from typing import Any, Final

from earmark_schemas.avsc import fingerprint_of
from earmark_schemas.errors import EarmarkError, Unreadable

# The client wants these as numbers, and a flag or a variable gives text.
_NUMERIC: Final = ("timeout", "max.retries", "retries.", "cache.")


class RegistryUnavailable(EarmarkError):
    """Says nothing about the record, which must be tried again."""

    def __init__(self, error: Exception) -> None:
        status = getattr(error, "http_status_code", type(error).__name__)
        super().__init__(f"The Schema Registry failed ({status}). Check schema.registry.url and its credentials.")


class SchemaRegistry:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise EarmarkError("A Schema Registry needs the extra: install earmark[registry].") from None
        try:
            numbers = {k: int(v) for k, v in settings.items() if k.startswith(_NUMERIC) and isinstance(v, str)}
            self.client = SchemaRegistryClient.new_client({**settings, **numbers})
        except (ValueError, TypeError) as error:
            raise EarmarkError(f"The schema.registry.* properties are wrong: {error}") from None

    def id_for(self, schema: dict[str, Any]) -> int:
        from confluent_kafka.schema_registry import Schema

        try:
            return int(self.client.register_schema(f"earmark.{schema['name']}", Schema(json.dumps(schema), "AVRO")))
        except Exception as error:  # The client lets its HTTP library's errors through.
            raise RegistryUnavailable(error) from None

    def fingerprint_for(self, schema_id: int) -> str:
        try:
            text = self.client.get_schema(schema_id).schema_str
        except Exception as error:
            if getattr(error, "http_status_code", None) in (400, 404):
                raise Unreadable(f"The Schema Registry has no schema with id {schema_id}.") from None
            raise RegistryUnavailable(error) from None
        try:
            return fingerprint_of(json.loads(text or ""))
        except Exception:  # It may be Protobuf, or refer to other schemas.
            raise Unreadable(f"The schema with id {schema_id} is not one of Earmark's.") from None
