"""Transient Yahoo errors, which are retried."""

from model.errors import UserError

_REMEDY = "Try again later, or use --source sample or a file."


class YahooUnreachableError(UserError):
    @property
    def cause(self) -> str:
        return f"Yahoo cannot be reached ({self.args[0]})."

    def __str__(self) -> str:
        return f"{self.cause} {_REMEDY}"


class YahooRateLimitError(YahooUnreachableError):
    @property
    def cause(self) -> str:
        return "Yahoo is rate-limiting requests from this IP address."
