"""The exchanges, their sessions, and which of them a ticker trades on."""

import re
from datetime import tzinfo
from functools import lru_cache

import numpy as np
import pandas as pd

from ..symbols import is_currency_or_future
from .trading_days import infer_weekmask

# Maps an exchange-calendars name to its time zone, followed by Yahoo's symbol suffixes and then other vendors'.
EXCHANGES = {
    "XNYS": "America/New_York US", "XTSE": "America/Toronto TO V TRT", "BVMF": "America/Sao_Paulo SA",
    "XMEX": "America/Mexico_City MX", "XLON": "Europe/London L UK LSE LON", "XETR": "Europe/Berlin DE XETRA DEX",
    "XPAR": "Europe/Paris PA", "XAMS": "Europe/Amsterdam AS", "XBRU": "Europe/Brussels BR",
    "XLIS": "Europe/Lisbon LS", "XDUB": "Europe/Dublin IR", "XMAD": "Europe/Madrid MC", "XMIL": "Europe/Rome MI",
    "XSWX": "Europe/Zurich SW", "XWBO": "Europe/Vienna VI", "XSTO": "Europe/Stockholm ST", "XOSL": "Europe/Oslo OL",
    "XCSE": "Europe/Copenhagen CO", "XHEL": "Europe/Helsinki HE", "XWAR": "Europe/Warsaw WA",
    "XIST": "Europe/Istanbul IS", "XTAE": "Asia/Jerusalem TA", "XJSE": "Africa/Johannesburg JO",
    "XSAU": "Asia/Riyadh SR", "XTKS": "Asia/Tokyo T JP TYO", "XHKG": "Asia/Hong_Kong HK",
    "XSHG": "Asia/Shanghai SS SZ SH SHG SHE XSHG XSHE",
    "XKRX": "Asia/Seoul KS KQ", "XTAI": "Asia/Taipei TW TWO", "XSES": "Asia/Singapore SI",
    "XBOM": "Asia/Kolkata BO NS BSE NSE", "XIDX": "Asia/Jakarta JK", "XKLS": "Asia/Kuala_Lumpur KL",
    "XBKK": "Asia/Bangkok BK", "XASX": "Australia/Sydney AX AU", "XNZE": "Pacific/Auckland NZ",
    "XFRA": "Europe/Berlin F", "ASEX": "Europe/Athens AT", "XBUD": "Europe/Budapest BD", "XPRA": "Europe/Prague PR",
    "XBUE": "America/Argentina/Buenos_Aires BA", "XSGO": "America/Santiago SN", "XBOG": "America/Bogota CL",
    "XICE": "Atlantic/Reykjavik IC", "XBSE": "Europe/Bucharest RO", "XPHS": "Asia/Manila PS",
    "XDUS": "Europe/Berlin DU", "XHAM": "Europe/Berlin HM", "XSTU": "Europe/Berlin SG",
    "XTAL": "Europe/Tallinn TL", "XRIS": "Europe/Riga RG", "XLIT": "Europe/Vilnius VS",
}  # fmt: skip
EXCHANGE_BY_SUFFIX = {suffix: exchange for exchange, entry in EXCHANGES.items() for suffix in entry.split()[1:]}
# Yahoo's index symbols have no suffix. These are the main ones outside New York.
_EXCHANGE_BY_INDEX_SYMBOL = {
    "^N225": "XTKS", "^HSI": "XHKG", "^KS11": "XKRX", "^TWII": "XTAI", "^STI": "XSES", "^BSESN": "XBOM",
    "^NSEI": "XBOM", "^AXJO": "XASX", "^AORD": "XASX", "^FTSE": "XLON", "^GDAXI": "XETR", "^STOXX50E": "XETR",
    "^FCHI": "XPAR", "^AEX": "XAMS", "^IBEX": "XMAD", "^SSMI": "XSWX", "^GSPTSE": "XTSE", "^BVSP": "BVMF",
}  # fmt: skip
# The local open and close where exchange-calendars omits early and evening trading, which Yahoo's bars include.
_EXTENDED_HOURS = {"XFRA": (pd.Timedelta(hours=8), pd.Timedelta(hours=22))}
MIN_SCHEDULE_DATE = pd.Timestamp("1970-01-01")  # exchange-calendars has no holiday data before this date
MAX_SCHEDULE_YEAR = 2100
CRYPTO_SUFFIXES = ("-USD", "-EUR")
COMPARED_DAY_COUNT = 750
MIN_SESSION_FRACTION = 0.99  # of bars from another country, 2% or more fall on an exchange's holidays
FUTURE_SESSION_COUNT = 130  # more than the longest horizon, and than the distance to the next earnings date


def convert_to_utc(local_times: pd.DatetimeIndex, timezone: str | tzinfo) -> pd.DatetimeIndex:
    return local_times.tz_localize(timezone, ambiguous=False, nonexistent="shift_forward").tz_convert("UTC")


def build_exchange_schedule(exchange: str, end_year: int) -> pd.DataFrame:
    """Return the UTC `open` and `close` of each session until the end of `end_year`, and `holidays_known`."""
    import exchange_calendars  # the import takes a quarter of a second

    calendar_class, end_date = type(exchange_calendars.get_calendar(exchange)), pd.Timestamp(end_year, 12, 31)
    published_start = max(MIN_SCHEDULE_DATE, calendar_class.bound_min() or MIN_SCHEDULE_DATE)
    published_end = min(end_date, calendar_class.bound_max() or end_date)
    exchange_calendar = calendar_class(published_start, published_end)
    # Some exchanges publish their holidays a year at a time. Outside the published range, assume the regular hours.
    dates = pd.date_range(MIN_SCHEDULE_DATE, end_date)
    dates = dates[np.is_busday(dates.to_numpy("M8[D]"), weekmask=exchange_calendar.weekmask)]
    dates = dates[(dates < published_start) | (dates > published_end)]
    assumed_schedule = pd.DataFrame({"holidays_known": False}, dates)
    for column, regular_times in {"open": exchange_calendar.open_times, "close": exchange_calendar.close_times}.items():
        local_times = dates + pd.Timedelta(str(regular_times[-1][1]))
        assumed_schedule[column] = convert_to_utc(local_times, exchange_calendar.tz)
    published_schedule = exchange_calendar.schedule[["open", "close"]].assign(holidays_known=True)
    dtypes = {"open": "datetime64[us, UTC]", "close": "datetime64[us, UTC]", "holidays_known": bool}
    schedule = pd.concat([published_schedule.astype(dtypes), assumed_schedule.astype(dtypes)]).sort_index()
    if extended_hours := _EXTENDED_HOURS.get(exchange):
        is_full_day = (
            schedule["close"].dt.tz_convert(exchange_calendar.tz).dt.time >= exchange_calendar.close_times[-1][1]
        )
        full_days = pd.DatetimeIndex(schedule.index[is_full_day])
        for column, local_time in zip(("open", "close"), extended_hours, strict=True):
            schedule.loc[full_days, column] = convert_to_utc(full_days + local_time, exchange_calendar.tz)
    return schedule


def infer_exchange_from_symbol(symbol: str) -> str | None:
    """Return the exchange that the form of `symbol` implies, by default XNYS. Currencies and futures have none."""
    if is_currency_or_future(symbol) or symbol.endswith(CRYPTO_SUFFIXES):
        return None
    if re.fullmatch(r"S[HZ]\.?\d{6}", symbol):  # several Chinese vendors put the exchange first
        return "XSHG"
    if "." in symbol:
        return EXCHANGE_BY_SUFFIX.get(symbol.rpartition(".")[2], "XNYS")
    return _EXCHANGE_BY_INDEX_SYMBOL.get(symbol, "XNYS")


def matches_sessions(days: pd.Index, sessions: pd.Index) -> bool:
    """Return whether the latest `days` are among an exchange's `sessions`, with few exceptions."""
    return bool((sessions.get_indexer(days[-COMPARED_DAY_COUNT:]) >= 0).mean() >= MIN_SESSION_FRACTION)


@lru_cache(maxsize=len(EXCHANGES))
def _list_exchange_sessions(exchange: str, end_year: int) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(build_exchange_schedule(exchange, end_year).index).as_unit("us")


def infer_future_sessions(ticker: str | None, days: pd.Index, last_day: pd.Timestamp | None = None) -> pd.DatetimeIndex:
    """Return the FUTURE_SESSION_COUNT sessions after `last_day`, by default the last of `days`, the dates of the bars.

    They skip the holidays of the exchange that `ticker` implies, unless `days` contradict that exchange.
    """
    last_day = last_day or days[-1]
    if (exchange := infer_exchange_from_symbol((ticker or "").upper())) and last_day.year < MAX_SCHEDULE_YEAR:
        # Building a schedule takes half a second, so all requests of a decade share one.
        sessions = _list_exchange_sessions(exchange, max(last_day.year, 2020) // 10 * 10 + 10)
        if matches_sessions(days, sessions):
            return sessions[sessions > last_day][:FUTURE_SESSION_COUNT]
    offsets, weekmask = np.arange(1, FUTURE_SESSION_COUNT + 1), infer_weekmask(pd.DatetimeIndex(days))
    future_days = np.busday_offset(last_day.date(), offsets, "backward", weekmask=weekmask)
    return pd.DatetimeIndex(future_days.astype("M8[us]"))
