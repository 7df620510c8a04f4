"""`earmark close`: end a subtree for good."""

from earmark_cli.operating import Actor, BudgetPath, Json, Note, Yes, confirm, connect, new_id, resolve, send
from earmark_cli.options import Target
from earmark_schemas.commands import CloseBudget


def main(
    target: Target, path: BudgetPath, yes: Yes = False, *, actor: Actor, note: Note = None, as_json: Json = False
) -> None:
    """Close a budget and all below it: cancel running attempts, and return the reserves. This cannot be undone."""
    with connect(target) as link:
        found = resolve(link, path)
        done = f"{found.node_id} was closed already."
        if found.budget.state in ("OPEN", "FROZEN"):
            below = " and all below it" if found.budget.children else ""
            confirm(f"Close {found.node_id}{below}, and cancel its running attempts? This cannot be undone.", yes)
            done = f"Closed {found.node_id}{below}. Costs that are still to come will be settled."
        command = CloseBudget(id=new_id(), root_id=found.root_id, node_id=found.node_id, actor=actor, note=note)
        send(link, command, done, as_json)
