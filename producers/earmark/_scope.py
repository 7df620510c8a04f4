"""Which task the running code works for. Each thread and each asyncio task has its own answer."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from earmark._flow import Block, Flow
from earmark._session import Session

if TYPE_CHECKING:
    from earmark._reservation import Reservation
    from earmark._task import Task


class Scope(NamedTuple):
    task: "Task"
    reason: str = "EXECUTION"
    reservation: "Reservation | None" = None
    action: str | None = None
    outer: "Scope | None" = None


_innermost: ContextVar[Scope | None] = ContextVar("earmark.scope", default=None)


def current_scope(session: Session) -> Scope | None:
    scope = _innermost.get()
    while scope is not None and scope.task._session is not session:
        scope = scope.outer
    return scope


def scope_for(task: "Task") -> Scope:
    """The innermost scope of this task or of an ancestor, whose reason, reservation and action apply to it."""
    scope = _innermost.get()
    while scope is not None:
        other = scope.task
        if other is task or (other._session is task._session and f"{task.path}/".startswith(f"{other.path}/")):
            return scope
        scope = scope.outer
    return Scope(task)


def push(task: "Task", **changes: Any) -> None:
    _innermost.set(scope_for(task)._replace(task=task, outer=_innermost.get(), **changes))


def pop(task: "Task") -> None:
    """A block may be left in another context than it was entered in, as by a generator's clean-up."""
    scope = _innermost.get()
    while scope is not None and scope.task is not task:
        scope = scope.outer
    if scope is not None:
        _innermost.set(scope.outer)


class Spending(Block):
    """A block whose attempts and guarded calls are charged to a task, for a reason or as one action."""

    def __init__(self, task: "Task", **changes: str) -> None:
        self._task, self._changes = task, changes

    def _enter(self) -> Flow[None]:
        yield from ()
        push(self._task, **self._changes)

    def _leave(self, error: BaseException | None) -> Flow[None]:
        yield from ()
        pop(self._task)
