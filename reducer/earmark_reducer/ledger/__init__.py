"""The rules, with no I/O and no clock: (state, command, time) to (changes, events)."""

from earmark_reducer.ledger.dispatch import Ledger
from earmark_reducer.ledger.state import State

__all__ = ["Ledger", "State"]
