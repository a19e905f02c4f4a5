import os
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

# Isolate the tests from the developer's home directory, servers and proxies. This must precede any import of Prefect.
for variable_name in os.environ.keys() - {"NEXTBAR_TEST_DATA"}:
    if variable_name.startswith(("PREFECT_", "MLFLOW_", "NEXTBAR_")) or variable_name.lower().endswith("_proxy"):
        del os.environ[variable_name]
_shared_home = tempfile.TemporaryDirectory(prefix="nextbar-tests-", ignore_cleanup_errors=True)
os.environ |= {
    "NEXTBAR_HOME": _shared_home.name,
    "NEXTBAR_RETRY_SECONDS": "0",
    "NEXTBAR_YAHOO_URL": "http://127.0.0.1:9",
}
# Warning filters for child processes. The filters of the pytest process are in pyproject.toml.
os.environ["PYTHONWARNINGS"] = ",".join(
    rf"error::{category}Warning:/(flows|tasks|model)\b/" for category in ("Deprecation", "PendingDeprecation", "Future")
)

import curl_cffi  # noqa: E402
import hypothesis  # noqa: E402
import pytest  # noqa: E402

from tasks.storage.environment import configure_process_environment  # noqa: E402
from tests.fake_yahoo import FakeYahooServer  # noqa: E402

configure_process_environment(Path(_shared_home.name), verbose=False)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


class NonLoopbackHostError(BaseException):
    """A request to a non-loopback host. It derives from BaseException, because yfinance discards every Exception."""


def require_loopback_host(host):
    if host not in ("127.0.0.1", "localhost", "::1"):
        raise NonLoopbackHostError(host)


@pytest.fixture(autouse=True, scope="session")
def loopback_guard():
    """Reject every request to a non-loopback host before it is sent, in both Python sockets and curl."""
    original_connect, original_setopt = socket.socket.connect, curl_cffi.Curl.setopt

    def connect_to_loopback(self, address):
        if self.family != socket.AF_UNIX:
            require_loopback_host(address[0])
        return original_connect(self, address)

    def set_loopback_option(self, option, value):
        if option in (curl_cffi.CurlOpt.URL, curl_cffi.CurlOpt.PROXY) and value:
            require_loopback_host(urlsplit(value.decode() if isinstance(value, bytes) else value).hostname)
        return original_setopt(self, option, 0 if option == curl_cffi.CurlOpt.FOLLOWLOCATION else value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", connect_to_loopback)
        patch.setattr(curl_cffi.Curl, "setopt", set_loopback_option)
        yield


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path_factory, monkeypatch):
    """Run every test in an empty working directory, and check that it is still empty afterwards."""
    monkeypatch.chdir(directory := tmp_path_factory.mktemp("working"))
    yield
    assert not list(directory.iterdir())


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Return the path of a new home. Tests without this fixture share one home, Prefect server and MLflow store."""
    monkeypatch.setenv("NEXTBAR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def set_clock(monkeypatch):
    """Return a function that sets the current time to `local_time` in New York."""
    import pandas as pd

    def set_current_time(local_time):
        monkeypatch.setenv("NEXTBAR_NOW", pd.Timestamp(local_time).tz_localize("America/New_York").isoformat())

    return set_current_time


@pytest.fixture
def yahoo(monkeypatch, set_clock):
    with FakeYahooServer() as server:
        monkeypatch.setenv("NEXTBAR_YAHOO_URL", server.url)
        set_clock("2024-06-28 17:00")
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def test_data_directory():
    if not os.environ.get("NEXTBAR_TEST_DATA"):
        pytest.skip("NEXTBAR_TEST_DATA is not set to a directory of recorded prices")
    return Path(__file__).parents[1] / os.environ["NEXTBAR_TEST_DATA"]
