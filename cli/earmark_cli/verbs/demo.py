"""`earmark demo`: a fleet of agents under budget, from start to finish."""

from pathlib import Path
from typing import Annotated

import typer

from earmark_cli import options
from earmark_schemas.errors import EarmarkError


def main(
    kafka: Annotated[bool, typer.Option("--kafka", help="Start a real Kafka and a reducer. Needs Java 17.")] = False,
    url: Annotated[
        str | None,
        typer.Option(help="Use your cluster, under a topic prefix of the demo's own, or keep the ledger in file:DIR."),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(help="A CSV of requests, with the columns ContextTokens and GeneratedTokens.")
    ] = None,
    seconds: Annotated[int, typer.Option(min=0, help="How long to spread the traffic over. 0 is flat out.")] = 7,
    prefix: options.Prefix = None,
    properties: options.Properties = None,
) -> None:
    """Watch a fleet of agents spend under budgets, misbehave, and be settled exactly."""
    import asyncio

    from rich.console import Console

    import earmark
    from earmark_cli.demo import fleet, show
    from earmark_cli.demo.stage import stage
    from earmark_cli.demo.trace import SAMPLE, read_trace
    from earmark_cli.terminal import safe

    if kafka and url:
        raise EarmarkError("--kafka starts a broker, and --url names yours. Give only one of them.")
    requests = read_trace(trace or SAMPLE)
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    source = safe(str(trace)) if trace else "Microsoft Azure's LLM inference trace (CC BY 4.0)"
    console.print(f"{fleet.AGENTS} agents make {len(requests):,} model calls, sized by {source}.", style="bold")
    console.print(
        f"Each holds the most it can cost before it runs, at ${fleet.INPUT_PRICE} and ${fleet.OUTPUT_PRICE} per "
        "million tokens in and out."
    )
    given = options.ledger_at(url, prefix, properties) if url else None
    with stage(given, kafka, lambda text: console.print(safe(text), style="dim")) as target:
        console.print()
        if isinstance(target, Path):
            budgets = earmark.connect(f"file:{target}", service="demo")
        else:
            budgets = earmark.connect(str(target), service="demo", prefix=target.prefix, properties=target.properties)
        with budgets:
            asyncio.run(show.perform(budgets, requests, seconds, console))
