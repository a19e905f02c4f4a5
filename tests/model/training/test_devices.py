from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from model.training.devices import STREAMS_PER_GPU, reserve_streams


def test_reserve_streams_alternates_between_gpus():
    with ExitStack() as stack:
        streams = [stack.enter_context(reserve_streams(2, 1)) for _ in range(4)]
    assert streams == [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(("first_count", "second_count"), [(1, STREAMS_PER_GPU), (STREAMS_PER_GPU, 1)])
def test_reserve_streams_waits_for_free_streams(first_count, second_count):
    def get_reserved_stream():
        with reserve_streams(1, second_count) as stream:
            return stream

    with ThreadPoolExecutor(1) as executor:
        with reserve_streams(1, first_count):
            future = executor.submit(get_reserved_stream)
            assert not wait([future], timeout=0.1).done
        assert future.result(timeout=10) == (0, 0)


def test_reserve_streams_grants_in_request_order():
    granted_stream_counts = []

    def record_reservation(stream_count):
        with reserve_streams(1, stream_count):
            granted_stream_counts.append(stream_count)

    with ThreadPoolExecutor(2) as executor, reserve_streams(1, 1):
        for stream_count in (STREAMS_PER_GPU, 1):
            wait([executor.submit(record_reservation, stream_count)], timeout=0.5)
    assert granted_stream_counts == [STREAMS_PER_GPU, 1]


def test_reserve_streams_releases_on_error():
    with pytest.raises(ZeroDivisionError), reserve_streams(1, 1):
        raise ZeroDivisionError
    with reserve_streams(1, 1) as stream:
        assert stream == (0, 0)
