"""Answers drawn from the ledger topic: spend, entries, an attempt's story, and what to correct."""
