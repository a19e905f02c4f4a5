import pickle
import weakref

import numpy as np

from model.errors import UserError
from tasks.records.failures import detach_error


def catch_error(function):
    try:
        function()
    except UserError as error:
        return error


def test_detach_error_releases_frame_locals():
    references = []

    def raise_with_array():
        array = np.zeros(10)
        references.append(weakref.ref(array))
        raise UserError("Invalid input.")

    error = catch_error(raise_with_array)
    assert references[0]() is not None
    detach_error(error)
    assert references[0]() is None


def test_detach_error_drops_chained_error():
    def raise_chained_error():
        try:
            pickle.loads(b"")
        except EOFError as cause:
            raise UserError("Invalid input.") from cause

    error = detach_error(catch_error(raise_chained_error))
    assert (error.__cause__, error.__context__) == (None, None)
