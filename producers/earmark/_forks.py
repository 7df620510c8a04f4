"""What a process must do about its native handles when it forks or exits."""

import atexit
import os
from collections.abc import Callable
from typing import Final

# Each holder of a librdkafka or RocksDB handle, and what a forked child does about it.
_HOLDERS: Final[dict[object, Callable[[], None] | None]] = {}
_CLOSERS: Final[dict[Callable[[], None], None]] = {}


def hold(holder: object, in_child: Callable[[], None] | None = None) -> None:
    """Keep a forked child from ever destroying this object, which would hang it or damage the parent's store."""
    _HOLDERS[holder] = in_child


def release(holder: object) -> None:
    _HOLDERS.pop(holder, None)


def is_ours(holder: object) -> bool:
    """False once it is released, and in a forked child."""
    return holder in _HOLDERS


def close_at_exit(close: Callable[[], None]) -> None:
    _CLOSERS[close] = None


def closed(close: Callable[[], None]) -> None:
    _CLOSERS.pop(close, None)


def _abandon() -> None:
    inherited = dict(_HOLDERS)
    _HOLDERS.clear()
    for holder, in_child in inherited.items():
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))  # A mere reference would be dropped at exit.
        if in_child:
            in_child()


def _close_all() -> None:
    for close in list(_CLOSERS):
        close()


os.register_at_fork(after_in_child=_abandon)
# Registered on import, so that it runs after the exit handlers of the layers above, which may still report.
atexit.register(_close_all)
