"""Settings from `NEXTBAR_*` environment variables, and the subdirectories of the home directory."""

import os
import stat
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from pydantic import AwareDatetime, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from model.errors import UserError


def expand_user(path: str | Path) -> Path:
    """Return `path` with ~ expanded. An unknown ~user is kept, as in a shell, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NEXTBAR_", env_ignore_empty=True, validate_default=True)

    home: Path = Path("~/.nextbar")
    verbose: bool = False
    prefect_port: int = Field(4200, ge=1, le=65535)
    mlflow_port: int = Field(5000, ge=1, le=65535)
    mlflow_ui_url: str | None = None  # the base URL of links, if a browser cannot use MLFLOW_TRACKING_URI
    retry_seconds: float = Field(2.0, ge=0)  # the initial backoff before a request is retried
    yahoo_url: str | None = None  # a substitute server that receives every Yahoo request
    notify_url: SecretStr | None = None  # Apprise URLs, separated by spaces or commas
    notify_on: str = "alerts"  # or "always"; it is checked where it is used, so that a typo costs no forecast
    ping_url: SecretStr | None = None  # of a dead man's switch
    now: AwareDatetime | None = None  # a fixed clock, to replay past days

    @field_validator("home")
    @classmethod
    def _validate_home(cls, home: Path) -> Path:
        home = expand_user(home).absolute()
        if reserved_characters := set(str(home)) & set("?%"):
            raise ValueError(
                f"{home} has {min(reserved_characters)!r} in it, which is invalid in a database URL. "
                "Choose another directory"
            )
        return home


_VARIABLE_NAMES = [f"NEXTBAR_{name.upper()}" for name in Settings.model_fields]


@lru_cache(maxsize=1)
def _load_settings(_variable_values: tuple[str | None, ...]) -> Settings:
    """Return the settings, parsed once per change of `_variable_values`, which is only the cache key."""
    return Settings()


def get_settings() -> Settings:
    """Return the settings for the current values of the environment variables."""
    return _load_settings(tuple(map(os.environ.get, _VARIABLE_NAMES)))


def ensure_directory(*parts: str) -> Path:
    """Return the subdirectory `parts` of the home directory, creating it if it does not exist."""
    path = get_settings().home.joinpath(*parts)
    try:
        if not path.is_dir():
            get_settings().home.mkdir(0o700, parents=True, exist_ok=True)
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"{path} cannot be created: {error.strerror}. Set NEXTBAR_HOME to a writable directory."
        raise UserError(message) from None
    return path


def restrict_home_permissions() -> None:
    """Remove group and other permissions from the home, because Prefect's database stores webhooks and their key.

    A shared directory with the sticky bit, such as /tmp, keeps its permissions.
    """
    for path in (ensure_directory(), ensure_directory("prefect")):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & 0o077 and not mode & stat.S_ISVTX:
            with suppress(OSError):  # another user may own the directory
                path.chmod(mode & 0o700)


def get_current_time() -> datetime:
    return get_settings().now or datetime.now(UTC)
