"""`earmark topics`: the Kafka topics of a ledger."""

from typing import Annotated

import typer

from earmark_cli.options import Prefix, Properties, Url, cluster_at
from earmark_schemas.topics import ALL

app = typer.Typer(no_args_is_help=True, help="Set up the Kafka topics.")


@app.command()
def create(
    url: Url = None,
    partitions: Annotated[
        int | None,
        typer.Option(envvar="EARMARK_PARTITIONS", min=1, max=1024, show_default="12", help="The number of shards."),
    ] = None,
    print_only: Annotated[bool, typer.Option("--print", help="Only show them, as kafka-topics arguments.")] = False,
    prefix: Prefix = None,
    properties: Properties = None,
) -> None:
    """Make the topics that are missing, replicated three ways where there are three brokers, and check the rest."""
    from earmark_reducer.topics import DEFAULT_PARTITIONS, Admin, create_topics, settings_for

    if not print_only:
        created = create_topics(cluster_at(url, prefix, properties), partitions)
        typer.echo("\n".join(f"Created {name}" for name in created) or "The topics exist already, and are right.")
        return
    # With no cluster to ask, show what production needs.
    cluster = cluster_at(url or "kafka://unused", prefix, properties)
    replicas = Admin(cluster).replicas() if url else 3
    for name in ALL:
        settings = " ".join(f"--config {setting}={value}" for setting, value in settings_for(name, replicas).items())
        typer.echo(
            f"--create --topic {cluster.topic(name)} --partitions {partitions or DEFAULT_PARTITIONS} "
            f"--replication-factor {replicas} {settings}"
        )
