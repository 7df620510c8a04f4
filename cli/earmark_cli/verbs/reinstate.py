"""`earmark reinstate`: end an executor's suspension."""

from typing import Annotated, Final

import typer

from earmark_cli.operating import Actor, Json, Note, connect, look_up, new_id, resolve, send
from earmark_cli.options import Target
from earmark_cli.terminal import safe
from earmark_schemas.commands import ReinstateExecutor
from earmark_schemas.errors import EarmarkError

_MOST_LISTED: Final = 100


def main(
    target: Target,
    root: Annotated[str, typer.Argument(help="The root that it is suspended under, or any budget there.")],
    executor: Annotated[str, typer.Argument(help="Its id, as `earmark status` shows it.")],
    *,
    actor: Actor,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Let an executor that was suspended for an overrun commit again."""
    with connect(target) as link:
        root_id = resolve(link, root).root_id
        answer = look_up(link, root_id, root_id)
        suspended = answer.suspended if answer else []
        # The ledger accepts any id, so a mistyped one would pass for success.
        if executor not in suspended and len(suspended) < _MOST_LISTED:
            others = f"These are: {', '.join(suspended)}" if suspended else "No executor is."
            raise EarmarkError(safe(f"{executor!r} is not suspended under {root_id}. {others}"))
        command = ReinstateExecutor(id=new_id(), root_id=root_id, executor_id=executor, actor=actor, note=note)
        send(link, command, f"Reinstated {executor} under {root_id}.", as_json)
