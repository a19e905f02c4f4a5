import pytest

from tests.conftest import NonLoopbackHostError, require_loopback_host


def test_require_loopback_host_accepts_loopback():
    require_loopback_host("127.0.0.1")


def test_require_loopback_host_rejects_other_host():
    with pytest.raises(NonLoopbackHostError):
        require_loopback_host("example.invalid")
