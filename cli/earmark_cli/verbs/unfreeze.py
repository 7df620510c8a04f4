"""`earmark unfreeze`: undo a freeze."""

from earmark_cli.changing import frozen_above, update
from earmark_cli.operating import Actor, BudgetPath, Json, Note, connect, resolve, send
from earmark_cli.options import Target


def main(target: Target, path: BudgetPath, *, actor: Actor, note: Note = None, as_json: Json = False) -> None:
    """Let a frozen budget admit new work again."""
    with connect(target) as link:
        found = resolve(link, path)
        done = (
            f"Unfroze {found.node_id}." if found.budget.settings.frozen else f"{found.node_id} was not frozen itself."
        )
        if above := frozen_above(link, found):
            done += f" It admits nothing until {above} is unfrozen too."
        send(link, update(found.root_id, found.node_id, actor, note, frozen=False), done, as_json)
