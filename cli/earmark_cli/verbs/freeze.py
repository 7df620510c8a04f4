"""`earmark freeze`: stop new spending at once, and lose nothing."""

from earmark_cli.changing import update
from earmark_cli.operating import Actor, BudgetPath, Json, Note, connect, resolve, send
from earmark_cli.options import Target


def main(target: Target, path: BudgetPath, *, actor: Actor, note: Note = None, as_json: Json = False) -> None:
    """Refuse new attempts, reservations and tasks in a subtree. Running attempts finish and settle."""
    with connect(target) as link:
        found = resolve(link, path)
        done = f"Froze {found.node_id}. Running attempts go on, and nothing new starts until `earmark unfreeze`."
        send(link, update(found.root_id, found.node_id, actor, note, frozen=True), done, as_json)
