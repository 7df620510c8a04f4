"""A whole audit. It asks the reducer first, then reads the settlement topics, and reads the ledger last.

In that order the ledger holds everything that the other two showed, however much traffic runs meanwhile.
"""

from contextlib import closing

from earmark._link import Target
from earmark_cli.audit.books import Books, Wrong, require
from earmark_cli.audit.comparison import compare
from earmark_cli.audit.copies import Copies
from earmark_cli.audit.findings import Failed, Finding, Verdict, failed_at
from earmark_cli.audit.live import Snapshot, ask_roots, take_snapshot
from earmark_cli.audit.numbering import read_numbered
from earmark_cli.audit.rebuild import rebuild
from earmark_schemas.decisions import BudgetAnswer
from earmark_schemas.events import settlement_topic
from earmark_schemas.topics import LEDGER


def audit(target: Target, *, live: bool = True, show_progress: bool = False) -> Verdict:
    """Without `live`, no reducer need be running. What keeps the ledger from being read raises EarmarkError."""
    verdict = Verdict()
    try:
        snapshot = take_snapshot(target) if live else Snapshot()
        copies = Copies(target, show_progress)
        roots = _read_ledger(target, snapshot, copies, verdict, show_progress)
        for root_id, events in snapshot.latest.items():
            if (read := roots[root_id].events if root_id in roots else 0) < events:
                problem = f"it is missing from the end of the ledger, as the reducer has counted {events:,} events"
                raise Failed(Finding(event_id=f"{root_id}:{read + 1}", problem=problem))
        copies.check()
        if live and (unlisted := {name: books for name, books in roots.items() if name not in snapshot.latest}):
            _compare_unlisted(target, unlisted, verdict)
    except Failed as failure:
        verdict.ok, verdict.finding = False, failure.finding
    return verdict


def _read_ledger(
    target: Target, snapshot: Snapshot, copies: Copies, verdict: Verdict, show_progress: bool
) -> dict[str, Books]:
    roots: dict[str, Books] = {}
    partitions: dict[str, int] = {}
    with closing(read_numbered(target, LEDGER, show_progress)) as records:
        for record, event in records:
            root_id = event.root_id
            try:
                at_home = partitions.setdefault(root_id, record.partition) == record.partition
                require(at_home, "its root's other events are in another partition")
                books = rebuild(roots, event)
                for answer in snapshot.take(root_id, books.events):
                    compare(books, answer)
                    verdict.budgets_compared += 1
            except Wrong as wrong:
                raise failed_at(LEDGER, record, str(wrong)) from None
            verdict.events += 1
            verdict.roots = len(roots)
            if topic := settlement_topic(event):
                verdict.settlements += 1
                verdict.settlements_compared += copies.follow(
                    topic, record, books.events, snapshot.latest.get(root_id, 0)
                )
    return roots


def _compare_unlisted(target: Target, roots: dict[str, Books], verdict: Verdict) -> None:
    """These roots are closed, or newer than the snapshot, or else the reducer has lost them."""
    for root_id, answer in ask_roots(target, list(roots)):
        books = roots[root_id]
        try:
            if not isinstance(answer, BudgetAnswer) or answer.events < books.events:
                raise Wrong("the reducer's state does not reach as far as this event")
            if answer.events == books.events:
                compare(books, answer)
                verdict.budgets_compared += 1
        except Wrong as wrong:
            raise Failed(Finding(event_id=f"{root_id}:{books.events}", problem=str(wrong))) from None
