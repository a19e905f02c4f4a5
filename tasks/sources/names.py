"""Names of sources and tickers. Read-only commands need only these, so this module imports no data library."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from model.errors import UserError
from model.symbols import MARKET_TICKERS, VIX_NAMES

from ..storage.digest import compute_digest
from ..storage.settings import expand_user

YAHOO, SAMPLE = "yahoo", "sample"
DEFAULT_SOURCE = YAHOO
MAX_TICKER_LENGTH = 64
MARKET_INPUT_NAMES = (MARKET_TICKERS[0], *VIX_NAMES)

Tickers = Iterable[str] | str | None


def normalize_source_name(name_or_path: str | Path) -> str:
    """Return a built-in source's name, or an absolute path, which is independent of the working directory."""
    if isinstance(name_or_path, str):
        name_or_path = name_or_path.strip() or DEFAULT_SOURCE
    return str(name_or_path) if name_or_path in (YAHOO, SAMPLE) else str(expand_user(name_or_path).resolve())


def normalize_market_origin(raw_origin: str | None) -> str | None:
    """Return the value of --market as "yahoo" or an absolute path. None (the default) and "" (off) are preserved."""
    origin = raw_origin and raw_origin.strip()
    return str(expand_user(origin).resolve()) if origin and origin != YAHOO else origin


def get_source_key(name: str) -> str:
    """Return the identifier of the source `name` in the cache and in the model registry."""
    return f"file-{compute_digest(name)[:10]}" if is_file_source(name) else name


def is_remote_source(name: str) -> bool:
    """Return whether the source `name` is expected to have the latest session at any time."""
    return name == YAHOO


def is_file_source(name: str) -> bool:
    return Path(name).is_absolute()


def is_updatable_source(name: str) -> bool:
    return is_remote_source(name) or is_file_source(name)


def is_yahoo_symbol(ticker: str) -> bool:
    return bool(re.fullmatch(r"\^?[A-Z0-9][A-Z0-9.&=_-]{0,31}", ticker))


def normalize_ticker(text: str) -> str:
    printable_text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", unicodedata.normalize("NFKC", text))
    return printable_text.strip().upper()[:MAX_TICKER_LENGTH]


def parse_tickers(tickers: Tickers) -> list[str]:
    """Return the unique normalized tickers in `tickers`, whose strings may be comma-separated lists."""
    arguments = [tickers] if isinstance(tickers, str) else tickers or []
    normalized_tickers = [normalize_ticker(token) for argument in arguments for token in argument.split(",")]
    if not all(normalized_tickers):
        raise UserError("A ticker is empty. Give symbols such as GOOG or ^GSPC.")
    return list(dict.fromkeys(normalized_tickers))


def normalize_input_name(raw_name: str) -> str:
    """Return `raw_name` as an absolute path if it exists or has the form of a path, otherwise as a symbol."""
    path = expand_user(raw_name.strip())
    is_path = path.exists() or "/" in raw_name or path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
    return str(path.resolve()) if is_path else normalize_ticker(raw_name)
