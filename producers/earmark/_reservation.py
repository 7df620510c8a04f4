"""Capacity held ahead of the attempts that will use it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from earmark import _scope
from earmark._amounts import Amount, counted
from earmark._errors import check
from earmark._flow import Block, Flow
from earmark._session import new_id
from earmark._terms import ttl_of
from earmark_schemas.commands import Release, Reserve
from earmark_schemas.errors import EarmarkError
from earmark_schemas.reading import checked
from earmark_schemas.topics import ATTEMPTS

if TYPE_CHECKING:
    from earmark._task import Task


class Reservation(Block):
    """The attempts in its block draw on it first, and leaving releases the rest. Other processes can name its `id`."""

    def __init__(
        self,
        task: "Task",
        amounts: Mapping[str, Amount],
        soft: bool,
        action_class: str | None,
        ttl_seconds: float | None,
    ) -> None:
        self.id, self.action_class = new_id(), action_class
        self._task, self._amounts, self._soft, self._ttl_ms = task, amounts, soft, ttl_of(ttl_seconds)
        self._pid: int | None = None

    def _enter(self) -> Flow[None]:
        task, session = self._task, self._task._session
        if self._pid is not None:
            raise EarmarkError("A reservation's block can be entered once. Call `reserve` again.")
        self._pid = os.getpid()
        command = Reserve(
            id=new_id(),
            root_id=task.root,
            reservation_id=self.id,
            node_id=(yield from task._node()),
            amounts=counted(self._amounts, session.currencies[task.root]),
            kind="SOFT" if self._soft else "HARD",
            action_class=self.action_class,
            ttl_ms=self._ttl_ms,
        )
        answer = session.submit(checked(command))
        try:
            decision = yield answer
        except BaseException:
            self._release()  # It may yet be made.
            raise
        check(decision, task.id)
        _scope.push(task, reservation=self)

    def _leave(self, error: BaseException | None) -> Flow[None]:
        yield from ()
        _scope.pop(self._task)
        if self._pid == os.getpid():
            self._release()

    def _release(self) -> None:
        self._task._session.report(Release(id=new_id(), root_id=self._task.root, reservation_id=self.id), ATTEMPTS)
