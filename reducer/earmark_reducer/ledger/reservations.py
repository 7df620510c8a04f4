"""The commands that reserve capacity and release it."""

from earmark_reducer.ledger.book import Book, digest_of, refuse
from earmark_reducer.ledger.closing import check_may_end, end_pools
from earmark_reducer.ledger.fitting import Claim, secure
from earmark_reducer.ledger.reservation_ends import end_reservation, find_reservation
from earmark_reducer.ledger.rows import HOLDER, Pool, Reservation, key_of
from earmark_reducer.ledger.schedule import refer, reschedule
from earmark_schemas.commands import Release, Reserve
from earmark_schemas.decisions import Decision, ReservationDecision
from earmark_schemas.events import ReservationMade, ReservationReleased, ReservesReleased
from earmark_schemas.vocabulary import from_millis


def reserve(book: Book, command: Reserve) -> Decision:
    name, digest = command.reservation_id, digest_of(command)
    key = key_of(HOLDER, command.root_id, name)
    if (known := book.state.get(key)) is not None:
        if type(known) is not Reservation or known.digest != digest:
            refuse("ID_CONFLICT", f"{name!r} is already the id of a budget or of another reservation.")
        book.check_topic()
        return _decision(name, known, duplicate=True)
    node = book.node(command.node_id)
    book.check_topic()
    book.check_open(node)
    pool = Pool(soft=command.kind == "SOFT")
    row = Reservation(
        path=node.path, digest=digest, action_class=command.action_class, made_at=book.now, serial=0, pool=pool
    )
    secure(book, [Claim(node, command.amounts, pool)], may_preempt=not pool.soft)
    row.serial = node.info.events
    expires_at = book.now + (node.info.policy.reservation_ttl_ms if command.ttl_ms is None else command.ttl_ms)
    book.state.add(key, row)
    book.state.schedule(key, row, expires_at, True)
    refer(book, node, 1)
    book.touch(node)
    book.emit(
        ReservationMade,
        node,
        reservation_id=name,
        kind=command.kind,
        action_class=command.action_class,
        expires_at=from_millis(expires_at),
    )
    return _decision(name, row, duplicate=False)


def release(book: Book, command: Release) -> Decision:
    name = command.reservation_id
    if (row := find_reservation(book, name)) is not None:
        book.check_topic()
        if not row.pool.ended:
            end_reservation(book, name, row, ReservationReleased, command)
        return Decision()
    node = book.find(name) or refuse("UNKNOWN_RESERVATION", f"There is no reservation or budget {name!r}.")
    check_may_end(book, node)
    if (delegation := node.pool(None)) is not None:
        end_pools(book, node, [delegation])
        book.touch(node)
        reschedule(book, node)
        book.emit_for(command, ReservesReleased, node, cause="REQUEST")
    return Decision()


def _decision(name: str, row: Reservation, duplicate: bool) -> Decision:
    unused = {resource: fund.unused for resource, fund in row.pool.funds.items()}
    return ReservationDecision(duplicate=duplicate, reservation_id=name, active=not row.pool.ended, unused=unused)
