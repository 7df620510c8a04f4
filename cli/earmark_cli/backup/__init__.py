"""Backups: a ledger's state and history in one file, and a new ledger made from one."""
