"""The meaning of the headings of external forecasts: nextbar's own, those of Nixtla's libraries and those of darts."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..data.bars import FIELDS
from ..errors import UserError
from ..forecasters.forecast import format_quantile_column

_ALIASES_BY_KEY = {
    "ticker": ["ticker", "symbol", "unique_id"],
    "date": ["date", "target_date", "ds", "datetime", "timestamp", "time"],
    "as_of": ["as_of", "asof", "as_of_date", "cutoff", "cutoff_date", "origin"],
    "horizon": ["horizon"],
    "field": ["field"],
    "model": ["model"],
    "last_close": ["last_close"],
    "actual": ["actual", "y", "y_true"],
}
KEY_AND_RANK_BY_ALIAS = {
    alias: (key, rank) for key, aliases in _ALIASES_BY_KEY.items() for rank, alias in enumerate(aliases)
}
_POINT_NAMES = {"forecast", "prediction", "predicted", "pred", "yhat", "y_hat", "y_pred", "mean"}
_UNNAMED_SERIES_NAMES = {"", "0", "y", "price", *_POINT_NAMES}  # darts names a component "0" by default
_FIELD_BY_SERIES_NAME = {field: field for field in FIELDS} | {"adj_close": "close"}
_BOOKKEEPING_PATTERN = re.compile(r"(index|level_\d|unnamed_\d+|h|step|fold|window|group)?")

_NUMBER = r"(?P<number>\d+(?:[._,]\d+)?|\.\d+)"
_SERIES = r"(?:(?P<series>.*?)[-_ .]+)??"
_QUANTILE_PATTERN = re.compile(rf"{_SERIES}(?:ql?|p|quantile|percentile|pctl?)[-_ ]?{_NUMBER}(?P<percent> ?%)?", re.I)
_BARE_LEVEL_PATTERN = re.compile(r"(?P<series>)(?P<number>0?[.,]\d+|\d+(?:[.,]\d+)?(?= ?%))(?P<percent> ?%)?")
_INTERVAL_PATTERN = re.compile(rf"{_SERIES}(?P<side>lo|hi|lower|upper)[-_ ]?{_NUMBER} ?%?", re.I)
_MEDIAN_PATTERN = re.compile(rf"{_SERIES}median", re.I)
_SAMPLE_PATTERN = re.compile(r"(?P<series>.+)_s\d+")
_PARAMETER_PATTERN = re.compile(rf"{_SERIES}(?:loc|scale|df|mu|sigma|std)(?:-\d+)?", re.I)
# It matches a name in snake case that suggests a quantile or a bound.
_QUANTILE_LIKE_PATTERN = re.compile(
    r"(^|_)((ql?|p|qu?a?nt|pctl?|perc|var|ci|pi|lo|hi|low|high)_?\d|(lo|hi|lb|ub|lwr|upr)(_|$))"
    r"|quantile|percentile|quartile|decile|lower|upper|bound|^q$|^(?!0$)[\d_]+$"
)
_LEVEL_REMEDY = "Name each quantile by its level, as in q0.05 and q0.975."


class Statistic(Enum):
    POINT = auto()
    QUANTILE = auto()
    SAMPLE = auto()


@dataclass(frozen=True)
class PriceHeading:
    """A column of forecast prices. `model` and `field` are None unless its heading names them."""

    text: str
    model: str | None
    field: str | None
    statistic: Statistic
    level: float | None = None  # of a quantile


@dataclass(frozen=True)
class Layout:
    headings_by_key: dict[str, str]  # such as {"ticker": "unique_id"}
    prices: list[PriceHeading]
    is_nixtla: bool


def _normalize_name(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", heading.casefold()))


def match_key(heading: str) -> tuple[str, int] | None:
    """Return the key column that `heading` names and the rank of that alias. A lower rank takes precedence."""
    return KEY_AND_RANK_BY_ALIAS.get(_normalize_name(heading))


def _get_number_text(match: re.Match[str]) -> str:
    return re.sub("[_,]", ".", match["number"])


def _check_unambiguous(matches: Collection[re.Match[str]]) -> None:
    """Raise UserError if the quantile headings `matches` of one series also fit another common numbering."""
    texts = [_get_number_text(match) for match in matches if not match["percent"]]
    if not texts or not all(map(str.isdigit, texts)):
        return
    numbers, digit_counts = set(map(int, texts)), set(map(len, texts))
    headings = ", ".join(match.string for match in matches)
    if digit_counts == {1} and numbers - {1, 5}:
        raise UserError(f"The columns {headings} could be percentiles, deciles or quartiles. {_LEVEL_REMEDY}")
    fits_padded_percents = any(number % 10 == 0 or 100 - number in numbers for number in numbers)
    if digit_counts == {3} and max(numbers) <= 100 and fits_padded_percents:
        raise UserError(f"The numbers in the columns {headings} could be percents or thousandths. {_LEVEL_REMEDY}")


def _parse_level(match: re.Match[str], series_numbers: Collection[float]) -> float:
    """Return the level of the quantile heading `match`. `series_numbers` are the numbers in all those of its series."""
    text = _get_number_text(match)
    number = float(text)
    if text.isdigit() and not match["percent"]:
        return number / 10 ** max(len(text), 2)
    is_percent = match["percent"] or number > 1 or 100 - number in series_numbers  # as q0.5 is beside q99.5
    return number / 100 if is_percent else number


def _parse_interval_level(match: re.Match[str]) -> float:
    """Return the level of the bound `match` of a central interval: 0.05 for lo-90, and 0.95 for hi-90."""
    coverage = float(_get_number_text(match))
    if coverage < 1:
        raise UserError(f"The number in the column {match.string} could be a level or a coverage. {_LEVEL_REMEDY}")
    return 0.5 + coverage / (-200 if match["side"].lower().startswith("lo") else 200)


def _create_heading(text: str, series: str | None, statistic: Statistic, level: float | None = None) -> PriceHeading:
    """Return the heading `text`, whose prefix `series` names a field, a model, or neither."""
    if level is not None and not 0 < (level := round(level, 9)) < 1:
        raise UserError(f"The column {text} has no level between 0 and 1. {_LEVEL_REMEDY}")
    name = _normalize_name(series or "")
    field = _FIELD_BY_SERIES_NAME.get(name)
    return PriceHeading(text, None if field or name in _UNNAMED_SERIES_NAMES else series, field, statistic, level)


def _parse_distribution_headings(headings: Sequence[str]) -> list[PriceHeading]:
    """Return those of `headings` that name a quantile, the bound of an interval, or a sample."""
    prices, matches_by_series = [], defaultdict(list)
    for text in headings:
        if match := _BARE_LEVEL_PATTERN.fullmatch(text) or _QUANTILE_PATTERN.fullmatch(text):
            matches_by_series[match["series"] or ""].append(match)
        elif match := _INTERVAL_PATTERN.fullmatch(text):
            prices.append(_create_heading(text, match["series"], Statistic.QUANTILE, _parse_interval_level(match)))
        elif match := _MEDIAN_PATTERN.fullmatch(text):
            prices.append(_create_heading(text, match["series"], Statistic.QUANTILE, 0.5))
        elif match := _SAMPLE_PATTERN.fullmatch(text):
            prices.append(_create_heading(text, match["series"], Statistic.SAMPLE))
    for series, matches in matches_by_series.items():
        _check_unambiguous(matches)
        numbers = {float(_get_number_text(match)) for match in matches}
        prices += [
            _create_heading(match.string, series, Statistic.QUANTILE, _parse_level(match, numbers)) for match in matches
        ]
    return prices


def _parse_point_headings(
    headings: Sequence[str], distributions: Sequence[PriceHeading], keys: Collection[str], is_nixtla: bool
) -> list[PriceHeading]:
    """Return those of `headings` that hold point forecasts. `distributions` and `keys` are the other columns."""
    points = [_create_heading(text, text, Statistic.POINT) for text in headings]
    named_series = {(price.model, price.field) for price in distributions if price.model or price.field}
    is_named = [
        _normalize_name(point.text) in _POINT_NAMES or (point.model, point.field) in named_series for point in points
    ]
    # Nixtla's libraries name a column by its model, and darts by the series that is forecast.
    has_no_other_prices = not (distributions or any(is_named) or "field" in keys)
    has_field_columns = any(point.field for point in points)
    return [
        point
        for point, has_known_name in zip(points, is_named, strict=True)
        if has_known_name or is_nixtla or (has_no_other_prices and (point.field or not has_field_columns))
    ]


def _check_unique(prices: Sequence[PriceHeading]) -> None:
    texts: dict[tuple[object, ...], str] = {}
    for price in prices:
        identity = (price.model, price.field, price.statistic, price.level)
        if price.statistic is not Statistic.SAMPLE and identity in texts:
            meaning = f"the quantile {format_quantile_column(price.level)}" if price.level else "the forecast"
            raise UserError(f"The columns {texts[identity]} and {price.text} are both {meaning}. Keep one.")
        texts[identity] = price.text


def _drop_foreign_headings(headings: Sequence[str]) -> Sequence[str]:
    """Return `headings` without other libraries' names if they have nextbar's layout, where those are extra columns."""
    if not {"field", "forecast"} <= set(map(_normalize_name, headings)):
        return headings
    foreign_names = {"y", "y_true", "origin", *_POINT_NAMES} - {"forecast"}
    return [
        text for text in headings if not (_normalize_name(text) in foreign_names or _SAMPLE_PATTERN.fullmatch(text))
    ]


def parse_layout(headings: Sequence[str], text_headings: Collection[str] = ()) -> Layout:
    """Return the key columns and the price columns among `headings`. `text_headings` have no numbers.

    Raise UserError for a heading that suggests a quantile but has no certain level, so that none is ignored.
    """
    headings, headings_by_key = _drop_foreign_headings(headings), dict[str, str]()
    for (key, _), text in sorted((key_match, text) for text in headings if (key_match := match_key(text))):
        if headings.count(headings_by_key.setdefault(key, text)) > 1:
            raise UserError(f"Several columns are named {text}. Keep one.")
    is_nixtla = _normalize_name(headings_by_key.get("date", "")) == "ds" and "field" not in headings_by_key
    texts = [
        text for text in headings if not (match_key(text) or _BOOKKEEPING_PATTERN.fullmatch(_normalize_name(text)))
    ]
    prices = _parse_distribution_headings(texts)
    parsed_texts, other_texts = {price.text for price in prices}, []
    for text in (text for text in texts if text not in parsed_texts):
        is_parameter = _PARAMETER_PATTERN.fullmatch(text)
        if is_parameter and not prices:
            raise UserError(f"The column {text} is a parameter of a distribution. Supply quantiles or samples.")
        if not is_parameter and _QUANTILE_LIKE_PATTERN.search(_normalize_name(text)):
            raise UserError(
                f"The column {text} looks like a quantile, but its level is not known. {_LEVEL_REMEDY} "
                "If it is no quantile, remove it."
            )
        other_texts += [] if is_parameter or text in text_headings else [text]
    prices += _parse_point_headings(other_texts, prices, headings_by_key, is_nixtla)
    if "date" not in headings_by_key or not prices:
        raise UserError(
            "Forecasts need the column date, and forecast or quantiles such as q05. "
            f"The columns are {', '.join(headings[:20]) or 'missing'}."
        )
    _check_unique(prices)
    return Layout(headings_by_key, prices, is_nixtla)
