"""Finds the verbs, and imports only the one that is asked for, so that the command starts quickly."""

import importlib
import pkgutil
import sys

import typer

from earmark_cli import verbs
from earmark_cli.options import with_target
from earmark_schemas.errors import EarmarkError


def build(wanted: str | None = None) -> typer.Typer:
    """The command with the `wanted` verb alone, or with all of them if there is no such verb."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Hard, hierarchical budgets for fleets of AI agents.")(lambda: None)
    modules = {found.name.rstrip("_").replace("_", "-"): found.name for found in pkgutil.iter_modules(verbs.__path__)}
    for verb in [wanted] if wanted in modules else modules:
        module = importlib.import_module(f"{verbs.__name__}.{modules[verb]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=verb)
        else:
            app.command(verb)(with_target(module.main))
    return app


def main() -> None:
    try:
        build(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="earmark")
    except (EarmarkError, OSError) as error:
        sys.exit(f"earmark: {error}")
