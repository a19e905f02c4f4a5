from tasks.reporting.eta import EtaEstimator


def test_eta_uses_prior_until_enough_work_is_measured():
    eta = EtaEstimator(total_work=1000, expected_seconds=50)
    eta.record_work(10, timestamp=60)
    eta.record_work(10, timestamp=61)
    assert eta.estimate_remaining_seconds(61) == 49


def test_eta_excludes_first_step():
    eta = EtaEstimator(total_work=1000, expected_seconds=50)
    eta.record_work(10, timestamp=60)
    eta.record_work(90, timestamp=150)
    assert eta.estimate_remaining_seconds(150) == 900


def test_eta_excludes_work_restored_from_checkpoint():
    eta = EtaEstimator(total_work=1000, expected_seconds=50)
    eta.record_work(10, timestamp=60)
    eta.restart_at(600)
    eta.record_work(10, timestamp=160)
    eta.record_work(90, timestamp=250)
    assert eta.estimate_remaining_seconds(250) == 300
