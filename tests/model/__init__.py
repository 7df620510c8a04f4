"""A slow, plain model of the ledger's rules, to judge the real core by. It shares no code with the core."""

from tests.model.ledger import Model

__all__ = ["Model"]
