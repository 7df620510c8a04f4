"""The options that say where the ledger is, which most verbs share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from earmark_schemas.connection import Cluster, locate
from earmark_schemas.errors import EarmarkError

Target = Cluster | Path

_PANEL = "Connection"

Url = Annotated[
    str | None,
    typer.Option("--url", envvar="EARMARK_URL", help="kafka://HOST:PORT or file:FOLDER.", rich_help_panel=_PANEL),
]
Prefix = Annotated[
    str | None,
    typer.Option(
        "--prefix",
        envvar="EARMARK_PREFIX",
        help="Starts every topic's name.",
        show_default="earmark.",
        rich_help_panel=_PANEL,
    ),
]
Properties = Annotated[
    list[str] | None,
    typer.Option(
        "--property",
        "-X",
        metavar="NAME=VALUE",
        help="A librdkafka property. EARMARK_KAFKA_SASL_PASSWORD sets sasl.password, and so on.",
        rich_help_panel=_PANEL,
    ),
]


def ledger_at(url: Url = None, prefix: Prefix = None, properties: Properties = None) -> Target:
    pairs = [text.partition("=") for text in properties or ()]
    if not all(equals for _, equals, _ in pairs):
        raise EarmarkError("Write each Kafka property as -X NAME=VALUE.")
    return locate(url, prefix, {name.strip(): value for name, _, value in pairs})


def cluster_at(url: str | None, prefix: str | None, properties: list[str] | None) -> Cluster:
    found = ledger_at(url, prefix, properties)
    if not isinstance(found, Cluster):
        raise EarmarkError("This needs a kafka:// URL. A file: ledger has no topics, and runs inside its process.")
    return found


def with_target(verb: Callable[..., None]) -> Callable[..., None]:
    """If a verb's first parameter is `target`, the options of `ledger_at` take its place."""
    own, shared = list(inspect.signature(verb).parameters.values()), inspect.signature(ledger_at).parameters
    if not own or own[0].name != "target":
        return verb

    @wraps(verb)
    def located(**given: Any) -> None:
        verb(ledger_at(*[given.pop(name) for name in shared]), **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own[1:], *shared.values())]
    located.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    located.__annotations__ = {each.name: each.annotation for each in parameters}
    return located
