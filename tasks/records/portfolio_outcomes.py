"""A list's recorded portfolio risk, and its outcomes."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class RiskRecord:
    """The VaR that was recorded for one horizon and end date. Amounts are in `currency`."""

    horizon: int
    as_of: date
    end_date: date
    currency: str  # empty if it is unknown
    gross_value: float
    var_by_level: dict[float, float]  # positive for a loss
    pnl: float | None  # None until every position has an outcome
    is_late: bool  # whether it was made after its period began

    @property
    def exceeded_level(self) -> float | None:
        """The highest level whose VaR the loss exceeded, or None."""
        return max(filter(self.is_exceeded, self.var_by_level), default=None)

    def is_exceeded(self, level: float) -> bool:
        return self.pnl is not None and -self.pnl > self.var_by_level[level]


@dataclass(frozen=True)
class ExceedanceCount:
    """How often the VaR of `horizon` and `level` was exceeded, among the scored records that are not late."""

    horizon: int
    level: float
    scored_count: int
    exceeded_count: int

    @property
    def expected_count(self) -> float:
        return self.scored_count * (1 - self.level)


@dataclass(frozen=True)
class MissingOutcomes:
    """The records whose period has ended, and in which `tickers` lack a price or an exchange rate."""

    end_dates: list[date]
    tickers: list[str]


@dataclass(frozen=True)
class PortfolioHistory:
    """The state of a portfolio's ledger after a run."""

    records: list[RiskRecord]  # by ascending end date
    newly_scored: list[RiskRecord]  # those whose outcome this run has filled in
    missing_outcomes: MissingOutcomes | None

    @property
    def latest_outcomes(self) -> list[RiskRecord]:
        """The latest scored record of each horizon, by ascending horizon."""
        records_by_horizon = {record.horizon: record for record in self.records if record.pnl is not None}
        return [records_by_horizon[horizon] for horizon in sorted(records_by_horizon)]

    def find_record(self, horizon: int, end_date: date) -> RiskRecord | None:
        return next((r for r in reversed(self.records) if (r.horizon, r.end_date) == (horizon, end_date)), None)

    def count_exceedances(self) -> list[ExceedanceCount]:
        """Return the count of each horizon and level, in ascending order."""
        flags_by_key: dict[tuple[int, float], list[bool]] = {}
        for record in self.records:
            if record.pnl is not None and not record.is_late:
                for level in record.var_by_level:
                    flags_by_key.setdefault((record.horizon, level), []).append(record.is_exceeded(level))
        return [ExceedanceCount(*key, len(flags), sum(flags)) for key, flags in sorted(flags_by_key.items())]
