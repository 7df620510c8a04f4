"""Keeps fastavro from making sense of damaged bytes.

It counts a negative index of an enum or a union from the end, and takes any byte but zero for true.
"""

from typing import Any, Final

_BOOLEAN: Final = {"type": "enum", "symbols": {0: False, -1: True}}  # The byte 1 is the index -1.


def strict(schema: Any) -> Any:
    """A copy of a parsed schema, for reading only, with a mapping wherever an index is looked up."""
    match schema:
        case "boolean":
            return _BOOLEAN
        case list():
            return {"type": "union", **dict(enumerate(map(strict, schema)))}
        case {"type": "enum"}:
            return schema | {"symbols": dict(enumerate(schema["symbols"]))}
        case {"type": "record"}:
            return schema | {"fields": [field | {"type": strict(field["type"])} for field in schema["fields"]]}
        case {"type": "array"}:
            return schema | {"items": strict(schema["items"])}
        case {"type": "map"}:
            return schema | {"values": strict(schema["values"])}
    return schema
