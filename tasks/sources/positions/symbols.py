"""Converts a broker's symbol to Yahoo's spelling."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from model.data.exchanges import EXCHANGES

from ..names import normalize_ticker

_TABLES = tomllib.loads(Path(__file__).with_name("symbols.toml").read_text("utf-8"))
_SHARE_CLASSES = {ticker.replace("-", ""): ticker for ticker in _TABLES["share_classes"]}
# In order of precedence, so that "Nasdaq Stockholm" is not in the US, whose suffix is empty.
_SUFFIX_BY_EXCHANGE: dict[str, str] = (
    {name: suffix for suffix, names in _TABLES["exchanges"].items() for name in names}
    | {code.lower(): entry.split()[1] for code, entry in EXCHANGES.items()}
    | dict.fromkeys(_TABLES["us_exchanges"], "")
)
_YAHOO_SUFFIXES = {*_TABLES["exchanges"], *_SUFFIX_BY_EXCHANGE.values()} - {""}
_SUFFIX_BY_MINOR_UNIT = {"GBp": "L", "ZAc": "JO", "ILA": "TA"}  # each is quoted on one exchange only
_SUFFIX_OF_NUMERIC_CODES = {"JPY": "T", "HKD": "HK", "KRW": "KS", "TWD": "TW"}
_CODE_LENGTH_BY_SUFFIX = {"HK": 4, "KS": 6, "KQ": 6, "SZ": 6}
# An ISIN, a CUSIP, a SEDOL or a long number.
_SECURITY_ID_PATTERN = re.compile(r"[A-Z]{2}[A-Z\d]{9}\d|[A-Z\d]\d\d[A-Z\d]{5}\d|B[^\WAEIOU]{5}\d|[A-Z]?\d{7,}")
_TICKER_PATTERN = re.compile(r"\^?[A-Z\d][A-Z\d&]{0,11}(-[A-Z\d]{1,8}){0,2}(=X)?")


@dataclass(frozen=True)
class Ticker:
    label: str
    alternative_labels: tuple[str, ...]


def is_security_id(symbol: str) -> bool:
    return bool(_SECURITY_ID_PATTERN.fullmatch(symbol))


def is_coin_name(symbol: str, name: str) -> bool:
    """Return whether `name` is that of the coin `symbol`, as in "Bitcoin", "Bitcoin USD" or "Bitcoin (BTC)"."""
    names = _TABLES["coins"].get(symbol.upper().removesuffix("USD"), [])
    return re.sub(r" (usd|\(.*\))$", "", name.lower()) in names


def find_tokyo_ticker(symbol: str) -> str | None:
    """Return the ticker of a Tokyo code such as 7203 or 130A, which may be beside its Japanese name, or else None."""
    match = re.fullmatch(r"(\d\w\d\w)(?: .*)?|.*[ (](\d\w\d\w)\)?", symbol, re.ASCII)
    is_code = match and (len(symbol) == 4 or not symbol.isascii())
    return f"{match[1] or match[2]}.T" if match and is_code else None


@lru_cache(256)
def find_suffix(exchange: str) -> str | None:
    """Return Yahoo's suffix for the name or code `exchange`: "" in the US, and None if it is unknown."""
    words = re.findall(r"[a-z\d]+", unicodedata.normalize("NFKD", exchange).encode("ascii", "ignore").decode().lower())
    text = f" {' '.join(words)} "
    return next((suffix for name, suffix in _SUFFIX_BY_EXCHANGE.items() if f" {name} " in text), None)


def _split_exchange(symbol: str) -> tuple[str, str | None]:
    """Return `symbol` without the exchange that it names, and Yahoo's suffix for that exchange, or else None."""
    if match := re.fullmatch(r"(?:.*\()?([^:()]+):([^:()]+)\)?", symbol):  # NASDAQ:AAPL or AAPL:xnas
        for exchange, code in sorted([match.groups(), match.groups()[::-1]], key=lambda pair: len(pair[0]) < 2):
            if (suffix := find_suffix(exchange)) is not None:
                return code.strip(), suffix
    if match := re.fullmatch(r"(US)\.(.+)|(HK|SH|SZ|JP)\.(\d\w+)", symbol):  # US.MSFT or HK.00700
        return match[2] or match[4], find_suffix(match[1] or match[3])
    if (match := re.fullmatch(r"(.+?)[ _]([A-Z]{2})(?: EQUITY|_EQ)?", symbol)) and match[2] in _TABLES["bloomberg"]:
        return match[1], _TABLES["bloomberg"][match[2]]
    if match := re.fullmatch(r"(.+)([. ])([A-Z]+)", symbol):
        code, separator, ending = match.groups()
        if separator == "." and ending in _YAHOO_SUFFIXES:
            return code, ending
        if ending.lower() in _SUFFIX_BY_EXCHANGE and (separator == "." or len(ending) > 2):
            return code, _SUFFIX_BY_EXCHANGE[ending.lower()]
        if separator == "." and len(ending) > 1 and not re.fullmatch("UN|WS|WT|RT|PR[A-Z]?", ending):
            return code, ending  # an exchange without a calendar
    return symbol, None


def parse_ticker(raw_symbol: str, exchange: str = "", currency: str | None = None) -> Ticker | None:
    """Return `raw_symbol` as a Ticker, or None if it is a name or another kind of identifier.

    `exchange`, or else `currency`, gives the suffix of a symbol that has none.
    """
    written_symbol = normalize_ticker(raw_symbol)
    code, suffix = _split_exchange(written_symbol.strip("*$ "))
    is_name = suffix is None and re.match(r"[A-Z][a-z]{5}|\S+ \S{2}|\S{7,} ", raw_symbol)
    if suffix is None and exchange:
        suffix = find_suffix(exchange)
    if re.fullmatch(r"[A-Z]+ (SDB|UN|PR ?[A-Z])", code) or (suffix and re.fullmatch(r"[A-Z]+ [A-Z]{2}", raw_symbol)):
        is_name = None
    is_suffix_assumed = suffix is None
    if suffix is None and currency:
        suffix = (_SUFFIX_OF_NUMERIC_CODES if code[:1].isdigit() else _SUFFIX_BY_MINOR_UNIT).get(currency)
    base = re.sub(r"[./ ]", "-", code.rstrip("./"))
    base = re.sub(r"-PR-?([A-Z])$", r"-P\1", base)  # preferred shares
    if is_name or is_security_id(code) or not _TICKER_PATTERN.fullmatch(base):
        return None
    if base[0].isdigit() and suffix == "TO":  # TSE is both Toronto and Tokyo
        suffix = "T"
    if base.isdigit() and suffix in _CODE_LENGTH_BY_SUFFIX:
        base = base.lstrip("0").zfill(_CODE_LENGTH_BY_SUFFIX[suffix])
    if not suffix:
        base = _SHARE_CLASSES.get(base, base)
    ending = f".{suffix}" if suffix else ""
    spellings = [written_symbol]
    if is_suffix_assumed and not code.endswith("."):  # a broker may convert a US listing's price to pence
        spellings.append(_SHARE_CLASSES.get(base, base))
    if re.fullmatch(r"\w+-[A-Z]", base):
        spellings += [base.replace("-", separator) + ending for separator in (".", "_")]
        # Without its separator, another share class may be a different company's ticker.
        spellings += [base.replace("-", "")] * (base in _SHARE_CLASSES.values())
    label = base + ending
    return Ticker(label, tuple(spelling for spelling in dict.fromkeys(spellings) if spelling != label))
