"""`earmark acls`: the least ACLs for each role."""

import shlex
from typing import Annotated

import typer

from earmark_cli.access import ROLES, Grant
from earmark_cli.lines import print_json
from earmark_cli.options import Prefix, cluster_at
from earmark_schemas.errors import EarmarkError


def main(
    roles: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ROLE[=PRINCIPAL]]...",
            show_default="every role, as User:earmark-ROLE",
            help=f"Such as executor=User:agents. The roles are {', '.join(ROLES)}.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each ACL as a line of JSON.")] = False,
    prefix: Prefix = None,
) -> None:
    """Print the least ACLs that each role needs, as lines of kafka-acls arguments. It changes nothing."""
    name_of = cluster_at("kafka://unused", prefix, None).topic
    for role, principal in [_read(text) for text in roles or ROLES]:
        for grant in ROLES[role]:
            names = [name_of(name) for name in grant.names]
            if not as_json:
                print(_arguments(principal, grant, names))
                continue
            for name in names:
                for operation in grant.operations:
                    where = {"resource": grant.resource, "name": name, "pattern": grant.pattern}
                    print_json({"role": role, "principal": principal, "operation": operation, **where})


def _read(text: str) -> tuple[str, str]:
    role, equals, principal = text.partition("=")
    role, principal = role.strip().lower(), principal.strip()
    if role not in ROLES:
        raise EarmarkError(f"{role!r} is not a role. Name one of {', '.join(ROLES)}.")
    if not equals:
        return role, f"User:earmark-{role}"
    kind, _, name = principal.partition(":")
    if not (kind.isalpha() and name and name.isprintable()):
        raise EarmarkError(f"Write the principal as Kafka does, with its type: {role}=User:NAME.")
    return role, principal


def _arguments(principal: str, grant: Grant, names: list[str]) -> str:
    words = ["--add", "--allow-principal", principal]
    words += [word for operation in grant.operations for word in ("--operation", operation)]
    words += [word for name in names for word in (f"--{grant.resource}", name)]
    return shlex.join([*words, "--resource-pattern-type", grant.pattern])
