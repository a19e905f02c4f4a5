"""The command line: its options, output and exit codes, and the read-only commands."""

from .app import main

__all__ = ["main"]
