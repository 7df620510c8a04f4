"""What the verbs that change one budget have in common."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from earmark_cli.amounts import known_resource
from earmark_cli.operating import Found, look_up, new_id
from earmark_schemas.commands import UpdateBudget
from earmark_schemas.vocabulary import BUILT_IN

if TYPE_CHECKING:
    from earmark._link import Link

Resource = Annotated[str, typer.Option("--resource", "-r", help="What the amount counts, such as model_calls.")]


def resource_under(link: "Link", root_id: str, text: str) -> str:
    root = None if text in BUILT_IN else look_up(link, root_id, root_id)
    return known_resource(text, root.settings.resources if root else ())


def update(root_id: str, node_id: str, actor: str, note: str | None, **changes: Any) -> UpdateBudget:
    """On the root's authority, which covers its whole tree."""
    return UpdateBudget(
        id=new_id(), root_id=root_id, node_id=node_id, authority=root_id, actor=actor, note=note, **changes
    )


def frozen_above(link: "Link", found: Found) -> str | None:
    """The id of the nearest ancestor that is frozen."""
    budget = found.budget
    while budget.settings.parent_id and (parent := look_up(link, found.root_id, budget.settings.parent_id)):
        if parent.settings.frozen:
            return parent.node_id
        budget = parent
    return None
