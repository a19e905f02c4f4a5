"""Persistent state in the home directory: settings, atomic writes, locks and the ledger."""
