"""Logic written once for threads and for asyncio.

A flow is a generator that never blocks. It yields a future to get its result, or a number of seconds to pause. A
driver does the waiting, and throws whatever interrupts that, such as a cancellation, into the flow so it can tidy up.
"""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial, update_wrapper
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar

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
    import asyncio  # Not at the top: it is slow to import, and already loaded if we are here.

    try:
        step = next(flow)
        while True:
            try:
                result = await (_awaited(step) if isinstance(step, Future) else asyncio.sleep(step))
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def _awaited(future: Future[_T]) -> _T:
    """Unlike `asyncio.wrap_future`, this never cancels the future: a flow may still need its result."""
    import asyncio

    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()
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
