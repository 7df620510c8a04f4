"""`earmark tail`: a topic, decoded."""

import sys
from contextlib import closing
from typing import Annotated, Any

import msgspec
import typer

from earmark._feed import Record, read_topic
from earmark_cli.lines import print_json
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.errors import Unreadable
from earmark_schemas.money import format_money, from_nanos
from earmark_schemas.vocabulary import MONEY

# What a line for people leaves to --json.
_DETAIL = {"root_id", "ancestor_path", "entries", "settings", "token_hash", "payload_hash", "currency"}


def main(
    target: Target,
    topic: Annotated[str, typer.Argument(help="Without its prefix: ledger, settled, decisions, attempts and so on.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each whole message as a line of JSON.")] = False,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin at the oldest record, not now.")] = False,
    until_end: Annotated[bool, typer.Option("--until-end", help="Stop at the present end.")] = False,
    root: Annotated[str | None, typer.Option(help="Only this root budget's records.")] = None,
) -> None:
    """Print a topic's committed records, in order within each root. Tokens are masked."""
    if until_end and not from_start:
        print("earmark: there is nothing between now and the present end. Add --from-start.", file=sys.stderr)
    records = read_topic(target, topic, from_start=from_start, until_end=until_end, root_id=root, idle=sys.stdout.flush)
    with closing(records):
        for record in records:
            if as_json:
                print_json(_message(record))
            else:
                print(_line(msgspec.to_builtins(_message(record))))


def _message(record: Record) -> object:
    if isinstance(record.message, Unreadable):
        place = {"partition": record.partition, "offset": record.offset}
        return {"type": "UNREADABLE", "id": record.message.command_id, **place, "reason": str(record.message)}
    return record.message


def _line(fields: dict[str, Any]) -> str:
    currency = fields.get("currency")
    lead = [fields.pop(name) for name in ("at", "type", "code", "node_id") if name in fields]
    rest = [
        f"{name}={_text(value, currency)}" for name, value in fields.items() if name not in _DETAIL and _says(value)
    ]
    return safe("  ".join(filter(None, lead + rest)))


def _says(value: object) -> bool:
    return bool(value) or type(value) is int


def _text(value: Any, currency: str | None, name: str = "") -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} {_text(item, currency, key)}" for key, item in value.items()) + "}"
    if name == MONEY and isinstance(value, int):
        return format_money(value, currency) if currency else f"{from_nanos(value):f}"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
