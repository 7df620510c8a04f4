"""Proves a ledger from its events alone. The rules here share no code with the reducer's."""

from earmark_cli.audit.findings import Finding, Verdict
from earmark_cli.audit.run import audit

__all__ = ["Finding", "Verdict", "audit"]
