"""The remaining time of a training, from its measured throughput."""

MIN_MEASURED_FRACTION = 0.02  # of the total work. Short windows have a lower throughput than the rest.
MIN_MEASURED_SECONDS = 20


class EtaEstimator:
    """An estimator of the remaining time. It excludes the first step, which may wait for the kernel to compile."""

    def __init__(self, total_work: int, expected_seconds: float) -> None:
        """`expected_seconds` is a prior for `total_work`, which is used until enough has been measured."""
        self.total_work = total_work
        self.expected_seconds = expected_seconds
        self.restart_at(0)

    def restart_at(self, completed_work: int) -> None:
        """Restart the measurement at `completed_work`: after a checkpoint, or for a stage with another throughput."""
        self.completed_work = completed_work
        self._first_sample: tuple[float, int] | None = None  # a timestamp, and the work completed by then

    def record_work(self, work: int, timestamp: float) -> None:
        self.completed_work += work
        self._first_sample = self._first_sample or (timestamp, self.completed_work)

    def estimate_remaining_seconds(self, timestamp: float) -> float:
        start_time, start_work = self._first_sample or (timestamp, self.completed_work)
        measured_seconds, measured_work = timestamp - start_time, self.completed_work - start_work
        is_reliable = measured_work > MIN_MEASURED_FRACTION * self.total_work or measured_seconds > MIN_MEASURED_SECONDS
        if not (measured_work and is_reliable):
            measured_seconds, measured_work = self.expected_seconds, self.total_work
        return measured_seconds * (self.total_work - self.completed_work) / measured_work
