import pytest

from model.errors import UserError
from tasks.storage.locks import acquire_exclusive_lock, is_lock_held

pytestmark = pytest.mark.usefixtures("home")

LOCK_NAME = "example"
ERROR_MESSAGE = "The lock is held."


def test_is_lock_held_false_before_acquisition():
    assert not is_lock_held(LOCK_NAME)


def test_is_lock_held_does_not_create_home(home):
    is_lock_held(LOCK_NAME)
    assert not home.exists()


def test_is_lock_held_true_while_acquired():
    with acquire_exclusive_lock(LOCK_NAME, ERROR_MESSAGE):
        assert is_lock_held(LOCK_NAME)


def test_is_lock_held_false_for_other_name():
    with acquire_exclusive_lock(LOCK_NAME, ERROR_MESSAGE):
        assert not is_lock_held("other")


def test_acquire_exclusive_lock_releases_on_exit():
    with acquire_exclusive_lock(LOCK_NAME, ERROR_MESSAGE):
        pass
    assert not is_lock_held(LOCK_NAME)


def test_acquire_exclusive_lock_releases_on_error():
    with pytest.raises(UserError, match="raised in the block"), acquire_exclusive_lock(LOCK_NAME, ERROR_MESSAGE):
        raise UserError("raised in the block")
    assert not is_lock_held(LOCK_NAME)
