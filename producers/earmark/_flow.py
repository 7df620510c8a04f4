"""Logic written once for threads and for asyncio.

A flow is a generator that never blocks. It yields a future to get its result, or a number of seconds to pause. A
driver does the waiting, and throws whatever interrupts that, such as a cancellation, into the flow so it can tidy up.
"""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial, update_wrapper
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    import asyncio

_T = TypeVar("_T")
_Owner = TypeVar("_Owner")
_P = ParamSpec("_P")

Flow: TypeAlias = Generator[Future[Any] | float, Any, _T]


def run(flow: Flow[_T]) -> _T:
    try:
        step = next(flow)
        while True:
            try:
                result = _waited(step)
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


def _waited(step: Future[_T] | float) -> _T | None:
    if isinstance(step, Future):
        return step.result()
    time.sleep(step)
    return None


async def run_async(flow: Flow[_T]) -> _T:
    try:
        step = next(flow)
        import asyncio  # Not at the top: it is slow to import, and already loaded if we are here.

        loop = asyncio.get_running_loop()
        while True:
            try:
                result = await (_awaited(loop, step) if isinstance(step, Future) else asyncio.sleep(step))
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class _Waker:
    """Wakes one event loop once for a whole batch of answers, as each wake-up is a system call."""

    def __init__(self) -> None:
        self._ready: deque[asyncio.Future[None]] = deque()
        self._called = False

    def wake(self, waiter: "asyncio.Future[None]", _: object) -> None:
        self._ready.append(waiter)
        if not self._called:
            self._called = True
            try:
                waiter.get_loop().call_soon_threadsafe(self._release)
            except RuntimeError:  # The loop has closed, and its waiters would keep it from being collected.
                self._ready.clear()
                self._called = False

    def _release(self) -> None:
        self._called = False
        while self._ready:
            if not (waiter := self._ready.popleft()).done():
                waiter.set_result(None)


_wakers: "WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker]" = WeakKeyDictionary()


async def _awaited(loop: "asyncio.AbstractEventLoop", future: Future[_T]) -> _T:
    """Unlike `asyncio.wrap_future`, this never cancels the future: a flow may still need its result."""
    waker, waiter = _wakers.get(loop) or _wakers.setdefault(loop, _Waker()), loop.create_future()
    future.add_done_callback(partial(waker.wake, waiter))
    await waiter
    return future.result()


def run_in_background(flow: Flow[None]) -> Future[None]:
    """Each step runs on whichever thread completes what it waited for, so the flow must not pause."""
    outcome: Future[None] = Future()

    def resume(step: Future[Any] | None) -> None:
        try:
            while step is None or step.done():
                error = step and step.exception()
                following = flow.throw(error) if error else flow.send(step and step.result())
                assert isinstance(following, Future)
                step = following
        except StopIteration:
            outcome.set_result(None)
        except Exception as failure:
            outcome.set_exception(failure)
        else:
            step.add_done_callback(resume)

    resume(None)
    return outcome


class Call(Generic[_P, _T]):
    """Call this to block until the ledger answers, or await its `aio` with the same arguments."""

    def __init__(self, flow: Callable[_P, Flow[_T]]) -> None:
        self._flow = flow
        update_wrapper(self, flow)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return run(self._flow(*args, **kwargs))

    async def aio(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await run_async(self._flow(*args, **kwargs))


class blocking(Generic[_Owner, _P, _T]):
    """Makes a `Call` of a method that is written as a flow."""

    def __init__(self, method: Callable[Concatenate[_Owner, _P], Flow[_T]]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    def __get__(self, owner: _Owner, kind: type | None = None) -> Call[_P, _T]:
        return Call(update_wrapper(partial(self._method, owner), self._method))


class Block:
    """Serves as both `with` and `async with`, from one flow for entering and one for leaving."""

    __slots__ = ()

    def _enter(self) -> Flow[None]:
        raise NotImplementedError

    def _leave(self, error: BaseException | None) -> Flow[None]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        run(self._enter())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        run(self._leave(error))

    async def __aenter__(self) -> Self:
        await run_async(self._enter())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        await run_async(self._leave(error))
