"""Yahoo's intraday responses on disk. yfinance's repair requests the same past hours at every download of a ticker."""

from contextlib import suppress
from typing import Any

from curl_cffi import requests
from pydantic import BaseModel

from model.errors import UserError

from ..storage.atomic_write import read_record, write_record
from ..storage.digest import compute_digest
from ..storage.settings import get_current_time, get_settings

FINAL_STATUS_CODES = (200, 400, 404, 422)  # a later request would get the same response


class StoredResponses(BaseModel):
    format: int = 1
    responses: dict[str, tuple[int, str]] = {}  # the status code and body, by interval and period


class IntradayCache:
    """The responses for one symbol. `save` keeps only those that were used, so the file does not grow."""

    def __init__(self, symbol: str) -> None:
        self._path = get_settings().home / "cache" / "intraday" / f"{compute_digest(symbol)}.json"
        self._stored, self._used = StoredResponses(), StoredResponses()
        with suppress(UserError):
            self._stored = read_record(self._path, StoredResponses, "") or self._stored

    @staticmethod
    def _get_key(query: dict[str, Any]) -> str:
        return " ".join(str(query.get(name)) for name in ("interval", "period1", "period2"))

    def get_response(self, query: dict[str, Any]) -> requests.Response | None:
        if not (stored_response := self._stored.responses.get(key := self._get_key(query))):
            return None
        response, self._used.responses[key] = requests.Response(), stored_response
        response.status_code, response.content = stored_response[0], stored_response[1].encode()
        return response

    def add_response(self, query: dict[str, Any], response: requests.Response) -> None:
        has_period_ended = query.get("period2", float("inf")) <= get_current_time().timestamp()
        if has_period_ended and response.status_code in FINAL_STATUS_CODES:
            self._used.responses[self._get_key(query)] = response.status_code, response.text

    def save(self) -> None:
        if self._used != self._stored:
            write_record(self._path, self._used)
