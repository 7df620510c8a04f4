"""Reads part of a live tree through the paged queries, with work that grows only with what is shown."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from earmark_cli.operating import Found, ask, ask_all, new_id
from earmark_schemas.commands import ListBudgets, ListHolds
from earmark_schemas.decisions import BudgetPage, Decision, HoldPage
from earmark_schemas.errors import EarmarkError
from earmark_schemas.views import BudgetView, HoldView
from earmark_schemas.vocabulary import MAX_PAGE

if TYPE_CHECKING:
    from earmark._link import Link


@dataclass(slots=True)
class Branch:
    root_id: str
    view: BudgetView
    children: list["Branch"] = field(default_factory=list)
    # Whether it has open children after those.
    more: bool = False

    @property
    def path(self) -> str:
        return path_of(self.root_id, self.view.node_id)


def path_of(root_id: str, node_id: str) -> str:
    """What to type to reach a budget."""
    return node_id if node_id == root_id or node_id.startswith(f"{root_id}/") else f"{root_id}/{node_id}"


def branch_of(found: Found) -> Branch:
    return Branch(
        found.root_id, BudgetView(**{name: getattr(found.budget, name) for name in BudgetView.__struct_fields__})
    )


def budgets(link: "Link", request: ListBudgets, first: Decision | None = None) -> Iterator[BudgetView]:
    """Every budget that a request lists, fetched a page at a time. `first` is its answer, if that has come already."""
    for page in _pages(link, request, first):
        assert isinstance(page, BudgetPage)
        yield from page.budgets


def holds(link: "Link", root_id: str, node_id: str) -> Iterator[HoldView]:
    for page in _pages(link, ListHolds(id=new_id(), root_id=root_id, node_id=node_id, limit=MAX_PAGE), None):
        assert isinstance(page, HoldPage)
        yield from page.holds


def roots(link: "Link", most: int, after: str = "") -> tuple[list[Branch], bool]:
    """The first open roots in order of id, and whether there are more."""
    requests = [
        ListBudgets(id=new_id(), root_id=probe, after=after, limit=min(most + 1, MAX_PAGE))
        for probe in link.probe_roots()
    ]
    views = sorted(
        (view for part in _listings(link, requests) for view in islice(part, most + 1)), key=lambda v: v.node_id
    )
    return [Branch(view.node_id, view) for view in views[:most]], len(views) > most


def expand(link: "Link", tops: list[Branch], most: int = 50, depth: int | None = None, after: str = "") -> None:
    """Add up to `most` descendants, a level at a time. `after` is the id after which the first level starts."""
    level = tops
    while parents := [branch for branch in level if branch.view.children]:
        shares = _shares([branch.view.children for branch in parents], 0 if depth == 0 else most)
        for parent in parents:
            parent.more = True
        wanted = [(parent, share) for parent, share in zip(parents, shares, strict=True) if share]
        requests = [
            ListBudgets(id=new_id(), root_id=p.root_id, node_id=p.view.node_id, after=after, limit=min(n + 1, MAX_PAGE))
            for p, n in wanted
        ]
        for (parent, share), found in zip(wanted, _listings(link, requests), strict=True):
            parent.children = [Branch(parent.root_id, view) for view in islice(found, share)]
            parent.more = next(found, None) is not None
        level = [child for parent in parents for child in parent.children]
        most, depth, after = most - len(level), depth and depth - 1, ""


def _shares(sizes: list[int], total: int) -> list[int]:
    """Split the rows evenly, and let large families have what small ones leave."""
    shares = [0] * len(sizes)
    for done, place in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[place] = min(sizes[place], -(-total // (len(sizes) - done)))
        total -= shares[place]
    return shares


def _listings(link: "Link", requests: list[ListBudgets]) -> list[Iterator[BudgetView]]:
    """The first pages are asked for together, so that a level costs one round trip."""
    return [budgets(link, request, page) for request, page in zip(requests, ask_all(link, requests), strict=True)]


def _pages(link: "Link", request: ListBudgets | ListHolds, first: Decision | None) -> Iterator[Decision]:
    page = first or ask(link, request)
    while True:
        if not isinstance(page, BudgetPage | HoldPage):
            raise EarmarkError(page.message)
        yield page
        if page.next is None:
            return
        page = ask(link, msgspec.structs.replace(request, id=new_id(), after=page.next))
