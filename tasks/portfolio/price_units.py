"""The currency or minor unit of a holding's bars, from the source, the symbol and the positions file."""

from dataclasses import dataclass

from model.currencies import USD, get_major_currency, infer_currency_from_symbol, infer_price_unit

from ..records.holdings import Holding
from ..records.portfolio import AmbiguousUnit, CurrencyConflict, PriceMismatch
from ..sources.calendar import NYSE_CALENDAR
from ..sources.market_data import PriceHistory

MAX_MATCHING_PRICE_RATIO = 1.4  # of the file's price to the last close, in either direction; a split exceeds it
MAX_PRICE_RATIO = 40.0  # beyond it, the bars are of another listing, as with rupees against dollars


@dataclass(frozen=True)
class PriceUnit:
    code: str | None  # None if it is unknown
    is_assumed_minor: bool = False  # only the exchange's convention says that it is a minor unit
    mismatch: PriceMismatch | None = None  # a difference that is large, but does not rule the bars out


def _compute_price_ratio(mismatch: PriceMismatch) -> float:
    return max(mismatch.file_price / mismatch.last_close, mismatch.last_close / mismatch.file_price)


def _choose_unit(holding: Holding, history: PriceHistory) -> PriceUnit | CurrencyConflict | AmbiguousUnit:
    stated_unit, last_close = holding.currency, float(history.bars["close"].iloc[-1])
    symbol_unit = infer_currency_from_symbol(history.ticker)
    usual_unit = history.currency or symbol_unit or (USD if history.calendar == NYSE_CALENDAR else None)
    if not usual_unit:
        return PriceUnit(stated_unit)
    major_currency, usual_scale = get_major_currency(usual_unit)
    default_unit = PriceUnit(usual_unit, is_assumed_minor=usual_scale != 1 and not history.currency)
    if not stated_unit:
        return default_unit
    if get_major_currency(stated_unit)[0] != major_currency:
        # A bare symbol is on many exchanges. A suffix identifies the listing, so the file's currency is the account's,
        # except that an exchange with a minor unit also lists funds in other currencies.
        if not symbol_unit:
            return CurrencyConflict(stated_unit, usual_unit)
        price_ratio = _compute_price_ratio(PriceMismatch(holding.price or last_close, last_close))
        is_in_stated_unit = default_unit.is_assumed_minor and price_ratio < MAX_MATCHING_PRICE_RATIO
        return PriceUnit(stated_unit) if is_in_stated_unit else default_unit
    if history.currency:
        return default_unit
    if holding.price:
        unit = infer_price_unit(stated_unit, holding.price, last_close)
        is_confirmed = _compute_price_ratio(_compare_prices(holding, unit, last_close)) < 10
        return PriceUnit(unit) if is_confirmed else default_unit
    is_ambiguous = get_major_currency(stated_unit)[1] > usual_scale
    return AmbiguousUnit(stated_unit, usual_unit) if is_ambiguous else PriceUnit(stated_unit)


def _compare_prices(holding: Holding, unit: str | None, last_close: float) -> PriceMismatch:
    """Return the price of `holding` in `unit`, beside `last_close`. Without a currency, it may be in either unit."""
    assert holding.price
    unit_scale = get_major_currency(unit or "")[1]
    scales = [get_major_currency(holding.currency)[1]] if holding.currency else [1.0, unit_scale]
    candidates = [PriceMismatch(abs(holding.price) * scale / unit_scale, last_close) for scale in scales]
    return min(candidates, key=_compute_price_ratio)


def resolve_price_unit(
    holding: Holding, history: PriceHistory
) -> PriceUnit | CurrencyConflict | AmbiguousUnit | PriceMismatch:
    """Return the unit of the bars in `history`, or the reason that they cannot value `holding`.

    Yahoo's own currency has precedence, then the symbol's convention, and then the positions file.
    """
    unit = _choose_unit(holding, history)
    if not isinstance(unit, PriceUnit) or not holding.price:
        return unit
    if holding.currency and get_major_currency(holding.currency)[0] != get_major_currency(unit.code or "")[0]:
        return unit
    mismatch = _compare_prices(holding, unit.code, float(history.bars["close"].iloc[-1]))
    if (ratio := _compute_price_ratio(mismatch)) > MAX_PRICE_RATIO:
        return mismatch
    return PriceUnit(unit.code, unit.is_assumed_minor, mismatch if ratio > MAX_MATCHING_PRICE_RATIO else None)
