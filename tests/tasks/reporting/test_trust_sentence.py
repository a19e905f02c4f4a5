import pytest

from model.evaluation.live_record import LiveRecord
from tasks.reporting.messages import format_trust_sentence


def build_record(session_count, ticker_count, coverage, loss=1.0):
    close_count = session_count * ticker_count
    return LiveRecord(session_count, loss, 1.0, coverage, 0.01, coverage, round(coverage * close_count), close_count)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (None, "too early"),
        (build_record(19, 85, 0.5), "too early"),
        (build_record(60, 1, 0.9), "held about as promised"),
        (build_record(20, 85, 0.83), "held about as promised"),  # 1,700 independent outcomes would reject it
        (build_record(60, 85, 0.83), "less often"),
        (build_record(60, 85, 0.98), "wider"),
        (build_record(20, 1, 0.7), "have not held"),
        (build_record(60, 12, 0.9, loss=1.2), "caution"),
        (LiveRecord(60, 1.0, 1.0, None, 0.5), "no ranges"),
    ],
)
def test_format_trust_sentence(record, expected):
    assert expected in format_trust_sentence(record)
