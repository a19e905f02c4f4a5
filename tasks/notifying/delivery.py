"""Delivery through Apprise, and the ping of a dead man's switch. No error or log of this module has a URL."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Any
lazy from urllib.request import urlopen

from pydantic import SecretStr
lazy import apprise

from model.errors import UserError

from ..reporting.notification import Message
from ..storage.settings import get_settings
from .outbox import edit_outbox

READ_TIMEOUT_SECONDS, TIMEOUT_SECONDS = 20, 30
_URL_LOGGER_NAMES = ("apprise", "urllib3")  # their records quote URLs


class DeliveryError(UserError):
    """A destination did not accept a message, and a later attempt may succeed."""


@contextmanager
def _isolate_url_loggers() -> Iterator[None]:
    loggers = list(map(logging.getLogger, _URL_LOGGER_NAMES))
    states = [(logger.propagate, logger.handlers) for logger in loggers]
    for logger in loggers:
        logger.propagate, logger.handlers = False, [logging.NullHandler()]
    try:
        yield
    finally:
        for logger, state in zip(loggers, states, strict=True):
            logger.propagate, logger.handlers = state


@dataclass(frozen=True)
class Destination:
    name: str  # for display, without any secret
    url: SecretStr
    sender: Any  # an Apprise instance, or None if the URL is invalid

    def compute_digest(self, salt: str) -> str:
        """Return an identifier that can be stored. It is slow to compute, in case the URL has a weak password."""
        return hashlib.scrypt(
            self.url.get_secret_value().encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=8
        ).hex()


def _create_destination(number: int, url: str) -> Destination:
    sender = apprise.Apprise()
    if not sender.add(url):
        return Destination(f"URL {number}", SecretStr(url), None)
    # With Apprise's 4 s, a slow server would accept each attempt, and the user would get the message several times.
    sender[0].socket_read_timeout = max(sender[0].socket_read_timeout, READ_TIMEOUT_SECONDS)
    return Destination(f"URL {number} ({sender[0].service_name})", SecretStr(url), sender)


def _create_destinations() -> list[Destination]:
    if not (urls := get_settings().notify_url):
        raise UserError("NEXTBAR_NOTIFY_URL is not set. Set it to an Apprise URL, such as ntfys://ntfy.sh/YOUR-TOPIC.")
    url_list = re.split(r"[\s,]+(?=[A-Za-z][\w+.-]*://)", urls.get_secret_value().strip())
    return list(starmap(_create_destination, enumerate(url_list, 1)))


def _send_message(sender: apprise.Apprise | None, message: Message) -> str | None:
    """Return None if `sender` has delivered `message`, and otherwise the reason."""
    if not sender:
        return "is not a valid Apprise URL"
    notify_type = apprise.NotifyType.WARNING if message.is_alert else apprise.NotifyType.INFO
    result = sender.notify(
        message.body,
        message.title,
        notify_type,
        apprise.NotifyFormat.TEXT,
        timeout=TIMEOUT_SECONDS,
        log_level=logging.WARNING,
    )
    if result:
        return None
    status_codes = (code for entry in result.logs() for code in re.findall(r"error=([1-5]\d\d)\b", entry.message))
    return f"answered with HTTP {code}" if (code := next(status_codes, None)) else "could not be reached, or refused it"


def send_message(message: Message) -> list[str]:
    """Send `message` to all destinations, and return their names. Raise DeliveryError if any fails."""
    with _isolate_url_loggers():
        reasons = {
            destination.name: _send_message(destination.sender, message) for destination in _create_destinations()
        }
    if any(reasons.values()):
        raise DeliveryError(_format_reasons(reasons))
    return list(reasons)


def _format_reasons(reasons_by_destination: dict[str, str | None]) -> str:
    details = "; ".join(f"{name} {reason}" for name, reason in reasons_by_destination.items() if reason)
    return f"In NEXTBAR_NOTIFY_URL, {details}."


def deliver_pending_messages() -> None:
    """Send each pending message, in order, to the destinations that lack it. Raise DeliveryError if any remains."""
    with edit_outbox() as outbox, _isolate_url_loggers():
        reasons: dict[str, str | None] = {}
        destinations = {d.compute_digest(outbox.salt): d for d in (_create_destinations() if outbox.pending else [])}
        for digest, destination in destinations.items():
            for pending in outbox.pending:
                if digest not in pending.delivered_to:
                    if reason := _send_message(destination.sender, pending.message):
                        reasons[destination.name] = reason
                        break
                    pending.delivered_to.append(digest)
        outbox.pending = [pending for pending in outbox.pending if destinations.keys() - pending.delivered_to]
        for pending in outbox.pending:
            pending.error = _format_reasons(reasons)
    if reasons:
        raise DeliveryError(_format_reasons(reasons))


def send_ping(url: SecretStr) -> None:
    if not re.match("https?://", url.get_secret_value()):
        raise UserError("NEXTBAR_PING_URL must start with https:// or http://.")
    try:
        urlopen(url.get_secret_value(), timeout=TIMEOUT_SECONDS).close()
    except Exception as error:  # its text may quote the URL
        raise DeliveryError(
            f"NEXTBAR_PING_URL did not answer ({getattr(error, 'code', type(error).__name__)})."
        ) from None
