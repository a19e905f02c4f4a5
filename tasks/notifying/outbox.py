"""The stored state of notifications: what has been reported, what is undelivered, and each list's latest summary.

It holds no URL. A destination is known by a salted digest.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import BaseModel, Field

from ..reporting.notification import Message
from ..storage.atomic_write import read_record, write_record
from ..storage.locks import create_lock
from ..storage.settings import get_settings

FORMAT_VERSION = 1
KEY_RETENTION = timedelta(days=90)
REMINDER_INTERVAL = timedelta(hours=20)  # of a failure that persists, so that it is reported once each evening
MAX_PENDING_COUNT = 10  # after a long outage, the older messages are dropped


class PendingMessage(BaseModel):
    message: Message
    created_at: datetime
    delivered_to: list[str] = []  # the digests of the destinations that have it
    error: str = ""  # of the last attempt


class Outbox(BaseModel):
    format: int = FORMAT_VERSION
    salt: str = Field(default_factory=secrets.token_hex)
    reported: dict[str, datetime] = {}  # the time until which it is not sent again, by the key of an alert or summary
    pending: list[PendingMessage] = []  # the oldest first
    summaries: dict[str, Message] = {}  # by list id, the latest last

    def mark_reported(self, key: str, now: datetime, is_recurring: bool = False) -> bool:
        """Return whether `key` is new. A recurring key is new again after REMINDER_INTERVAL."""
        is_new = key not in self.reported or (is_recurring and now >= self.reported[key])
        if is_new or not is_recurring:
            self.reported[key] = now + (REMINDER_INTERVAL if is_recurring else KEY_RETENTION)
        return is_new

    def add_message(self, message: Message, now: datetime) -> None:
        self.pending = [*self.pending, PendingMessage(message=message, created_at=now)][-MAX_PENDING_COUNT:]
        self.reported = {key: expiry for key, expiry in self.reported.items() if expiry > now}


def get_outbox_path() -> Path:
    return get_settings().home / "notifications.json"


def read_outbox() -> Outbox:
    return read_record(get_outbox_path(), Outbox, "Delete it. Its undelivered messages are lost.") or Outbox()


@contextmanager
def edit_outbox() -> Iterator[Outbox]:
    """Yield the outbox under its lock, and store any change, also if the block raises."""
    with create_lock("notifications"):
        outbox = read_outbox()
        original_outbox = outbox.model_copy(deep=True)
        try:
            yield outbox
        finally:
            if outbox != original_outbox:
                write_record(get_outbox_path(), outbox)
