"""Derives the Avro schemas from the message types. `python -m earmark_schemas.avsc` rewrites the files."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import NODEFAULT, Struct
from msgspec import inspect as types

from earmark_schemas.codec import FOLDER, INDEX, MESSAGES
from earmark_schemas.events import Entry
from earmark_schemas.writing import STEADY


def schema_of(message: type[Struct]) -> dict[str, Any]:
    schema: dict[str, Any] = _schema(types.type_info(message), set(), is_message=True)
    return {"namespace": "earmark"} | schema


def _schema(info: types.Type, named: set[str], title: str = "", is_message: bool = False) -> Any:
    match info:
        case types.Metadata():
            return _schema(info.type, named, (info.extra_json_schema or {}).get("title", title))
        case types.UnionType():
            # JSON may give one item in place of a list of them. Avro has only the list.
            first = next(branch for branch in info.types if not isinstance(branch, types.NoneType))
            return ["null", _schema(first, named, title)] if info.includes_none else _schema(first, named, title)
        case types.StructType() | types.LiteralType():
            name = info.cls.__name__ if isinstance(info, types.StructType) else title
            if name in named:
                return name
            named.add(name)
            if isinstance(info, types.LiteralType):
                return {"type": "enum", "name": name, "symbols": list(info.values)}
            is_cut = is_message or info.cls is Entry
            # Stable, so `id` stays first. The codec remembers the encoding of the steady fields at the end.
            ordered = sorted(info.fields, key=lambda field: is_cut and field.name in STEADY)
            fields = [_field(field, named) for field in ordered]
            return {"type": "record", "name": name, "doc": inspect.getdoc(info.cls), "fields": fields}
        case types.DictType():
            return {"type": "map", "values": _schema(info.value_type, named)}
        case types.ListType():
            return {"type": "array", "items": _schema(info.item_type, named)}
        case types.DateTimeType():
            return {"type": "long", "logicalType": "timestamp-millis"}
    return {types.StrType: "string", types.IntType: "long", types.BoolType: "boolean"}[type(info)]


def _field(field: types.Field, named: set[str]) -> dict[str, Any]:
    assert isinstance(field.type, types.Metadata) and field.type.extra_json_schema, f"{field.name} needs a doc()"
    described = {
        "name": field.encode_name,
        "doc": field.type.extra_json_schema["description"],
        "type": _schema(field.type, named),
    }
    if not field.required:
        described["default"] = field.default_factory() if field.default is NODEFAULT else field.default
    return described


def fingerprint_of(schema: Any) -> str:
    """The eight bytes that follow the marker in the single-object encoding, in hex."""
    return fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")


def files() -> Iterator[tuple[str, str]]:
    """The name and text of each generated file. Superseded schemas, kept in `old/`, stay in the index."""
    schemas = {f"{name}.avsc": schema_of(message) for name, message in MESSAGES.items()}
    for name, schema in schemas.items():
        yield name, json.dumps(schema, indent=2) + "\n"
    schemas |= {f"old/{path.name}": json.loads(path.read_text()) for path in sorted(FOLDER.glob("old/*.avsc"))}
    yield INDEX, json.dumps({name: fingerprint_of(schema) for name, schema in schemas.items()}, indent=2) + "\n"


if __name__ == "__main__":
    for file_name, text in files():
        (FOLDER / file_name).write_text(text)
