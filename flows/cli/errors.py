"""Error handling of the command line: print a short message that names the cause, and exit without delay."""

import errno
import sqlite3
import sys
from collections.abc import Iterator
from typing import NoReturn

from cyclopts import CycloptsError
from pydantic import ValidationError

from model.errors import UserError, is_out_of_memory
from tasks.servers import addresses
from tasks.servers.shutdown import exit_immediately
from tasks.storage.settings import get_settings


def _format_validation_error(error: ValidationError) -> str:
    """Return one line per invalid value in `error`, prefixed with its option or environment variable."""
    lines = []
    for issue in error.errors():
        if issue["type"] != "default_factory_not_called":
            field = str(issue["loc"][0]) if issue["loc"] else ""
            prefix = f"NEXTBAR_{field.upper()}" if error.title == "Settings" else f"--{field.replace('_', '-')}"
            message = issue["msg"].removeprefix("Value error, ")
            if issue["type"] == "int_parsing":
                hint = "; lists are for `nextbar sweep`" if "," in issue["input"] else ""
                message = f"{issue['input']!r} is not an integer{hint}"
            lines.append(f"{prefix}: {message}." if field else f"{message}.")
    return "\n".join(lines)


def _iterate_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _describe_resource_error(error: BaseException) -> str | None:
    """Return a message if a memory, database or disk error caused `error`. Libraries wrap these in other types."""
    for cause in _iterate_exception_chain(error):
        if is_out_of_memory(cause):
            return "Out of memory. Use fewer tickers or a smaller network, or free some memory."
        if isinstance(cause, sqlite3.Error):
            return f"A database in {get_settings().home} cannot be used: {cause}. Free some space, or restore a backup."
        if isinstance(cause, OSError) and cause.errno == errno.ENOSPC:
            return "The disk is full. Free some space, and run this again: nothing that was stored is lost."
    return None


def _print_error(message: str) -> None:
    print("\n".join(f"Error: {line}" for line in message.splitlines()), file=sys.stderr, flush=True)


def exit_with_error(error: Exception) -> NoReturn:
    """Print `error` and exit with code 2 for a usage error, or 1 otherwise.

    An error that the user cannot fix is a bug, and is re-raised with its traceback.
    """
    if isinstance(cause := error.__cause__ if isinstance(error, CycloptsError) else error, ValidationError):
        _print_error(_format_validation_error(cause))
    elif isinstance(error, CycloptsError):
        _print_error(f"{error} See `{' '.join(['nextbar', *(error.command_chain or ())])} --help`.")
    elif isinstance(error, UserError):
        _print_error(str(error))
    elif message := _describe_resource_error(error):
        _print_error(message)
    elif isinstance(error, OSError):
        _print_error(str(error))
    elif message := addresses.describe_connection_error(error):
        exit_immediately(message)
    else:
        raise error
    sys.exit(2 if isinstance(error, CycloptsError) else 1)
