"""The commands that make budgets."""

from collections.abc import Iterable
from itertools import count

import msgspec

from earmark_reducer.ledger.book import Book, check_labels, digest_of, refuse
from earmark_reducer.ledger.fitting import Claim, pool_claim, secure
from earmark_reducer.ledger.forms import with_resources
from earmark_reducer.ledger.limits import refold, roll
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.queries import settings_of
from earmark_reducer.ledger.rows import HOLDER, RUNS, Budget, RootInfo, Runs, key_of
from earmark_reducer.ledger.schedule import refer, reschedule
from earmark_schemas.commands import CreateBudget, NewBudget, OpenTask, PolicyChange
from earmark_schemas.decisions import BudgetDecision, Decision
from earmark_schemas.events import BudgetCreated
from earmark_schemas.views import Policy
from earmark_schemas.vocabulary import (
    DESCENDANTS,
    MAX_DEPTH,
    MAX_ID_BYTES,
    MAX_PATH_BYTES,
    PURPOSES,
    to_millis,
)


def with_policy(policy: Policy, change: PolicyChange | None) -> Policy:
    return msgspec.structs.replace(policy, **(msgspec.to_builtins(change) or {}))


def create_root(book: Book, command: CreateBudget, resources_named: Iterable[str]) -> Decision:
    info = RootInfo(
        command.currency or "USD",
        command.zone or "UTC",
        with_resources([], command.resources),
        with_policy(Policy(), command.policy),
    )
    row = Budget(parent_id=None, depth=0, managed=True, digest=digest_of(command), root=info)
    book.root = Node(command.root_id, command.node_id, row, None)
    book.check_resources(resources_named)
    _check_operator(book)
    return _establish(book, book.root, command)


def create_budget(book: Book, command: CreateBudget) -> Decision:
    parent = None if command.parent_id is None else book.find(command.parent_id)
    known = book.state.get(key_of(HOLDER, command.root_id, command.node_id))
    if type(known) is Budget and known.digest == digest_of(command):
        book.check_topic()
        if known.root:
            _check_operator(book)
        return _decision(book, book.node(command.node_id), duplicate=True, created=True)
    if parent is not None:
        _check_place(parent, command.node_id, command)
    if known is not None or command.parent_id is None:
        refuse("ID_CONFLICT", f"{command.node_id!r} is already the id of a reservation or of a different budget.")
    return _create_child(book, book.node(command.parent_id), command.node_id, command)


def open_task(book: Book, command: OpenTask) -> Decision:
    names = command.path.split("/")
    if command.parent_id is None:
        del names[0]
    node = book.node(command.parent_id or command.root_id)
    for name in names[:-1]:
        node = _latest_run(book, node, name)[0] or book.node(f"{node.id}/{name}")
    book.check_topic()
    if names:
        parent, path = node, f"{node.id}/{names[-1]}"
        latest, run = _latest_run(book, parent, names[-1])
        if latest is not None and latest.row.opened_by == command.id:
            return _decision(book, latest, duplicate=True, created=True)
        if latest is None or (latest.row.closed and not latest.row.managed):
            return _start_run(book, parent, path, run, command)
        node = latest
    book.check_open(node, frozen_will_do=True)
    return _decision(book, node, duplicate=False, created=False)


def _latest_run(book: Book, parent: Node, name: str) -> tuple[Node | None, int]:
    path = f"{parent.id}/{name}"
    runs = book.state.get(key_of(RUNS, parent.root_id, path))
    run = runs.latest if type(runs) is Runs else 1
    # A budget made with create_budget may have the bare name as its id.
    for node_id in _run_id(path, run), name:
        if (node := book.find(node_id)) is not None and node.row.parent_id == parent.id:
            return node, run
    return None, run


def _start_run(book: Book, parent: Node, path: str, first: int, command: OpenTask) -> Decision:
    run = next(n for n in count(first) if book.state.get(key_of(HOLDER, parent.root_id, _run_id(path, n))) is None)
    _check_place(parent, _run_id(path, run), command)
    decision = _create_child(book, parent, _run_id(path, run), command)
    if run > 1:
        book.state.add(key := key_of(RUNS, parent.root_id, path), runs := Runs(latest=run))
        book.state.schedule(key, runs, 0, False)
    return decision


def _run_id(path: str, run: int) -> str:
    return path if run == 1 else f"{path}//{run}"


def _check_operator(book: Book) -> None:
    if not book.operator:
        refuse("NOT_AUTHORISED", "A root can be created only on the operators' topic.")


def _check_place(parent: Node, node_id: str, command: NewBudget) -> None:
    if len(parent.path) >= MAX_DEPTH:
        refuse("INVALID", f"A tree can be at most {MAX_DEPTH} budgets deep.")
    if len(node_id.encode()) > MAX_ID_BYTES:
        refuse("INVALID", f"The budget's id would be longer than {MAX_ID_BYTES} bytes.")
    if len("".join([*parent.path, node_id]).encode()) > MAX_PATH_BYTES:
        refuse("INVALID", f"The ids on the budget's path would have more than {MAX_PATH_BYTES} bytes.")
    check_labels(parent.labels() | command.labels)


def _create_child(book: Book, parent: Node, node_id: str, command: NewBudget) -> Decision:
    book.check_topic()
    row = Budget(parent_id=parent.id, depth=len(parent.path), managed=book.operator, digest=digest_of(command))
    if isinstance(command, OpenTask):
        row.opened_by = command.id
    return _establish(book, Node(parent.root_id, node_id, row, parent), command)


def _establish(book: Book, node: Node, command: NewBudget) -> Decision:
    """Until the node is added to the state, nothing else refers to it, so a refusal has nothing to undo."""
    row, parent = node.row, node.chain[1] if len(node.chain) > 1 else None
    if command.deadline is not None or command.ttl_ms is not None:
        row.deadline = to_millis(command.deadline) if command.deadline else book.now + (command.ttl_ms or 0)
        if row.deadline <= book.now:
            refuse("DEADLINE_PASSED", "The new budget's deadline has passed already.")
    row.limits = dict(command.limits)
    if parent is not None:
        book.check_open(parent)
        for resource, cap in () if row.managed else parent.row.child_limits.items():
            row.limits[resource] = min(cap, row.limits.get(resource, cap))
    row.period_limits = {period: amounts for period, amounts in command.period_limits.items() if amounts}
    row.child_limits, row.alert_at, row.labels = command.child_limits, sorted(set(command.alert_at)), command.labels
    refold(row)
    roll(node, book.now)
    claims = [] if parent is None else [Claim(parent, {DESCENDANTS: 1}, "ACTUAL")]
    for purpose in None, *PURPOSES:
        if amounts := command.protected.get(purpose) if purpose else command.reserve:
            claims.append(pool_claim(node, node.open_pool(purpose), amounts))
    secure(book, claims)
    book.state.add(node.key, row)
    book.touch(node)
    reschedule(book, node)
    if parent is not None:
        parent.row.children += 1
        refer(book, parent, 1)
    for above in node.chain[1:] if row.managed else ():
        above.row.managed_below += 1
    book.emit_for(command, BudgetCreated, node, settings=settings_of(node))
    return _decision(book, node, duplicate=False, created=True)


def _decision(book: Book, node: Node, duplicate: bool, created: bool) -> Decision:
    state = book.barrier(node)[0]
    return BudgetDecision(
        duplicate=duplicate, node_id=node.id, state=state, created=created, currency=node.info.currency
    )
