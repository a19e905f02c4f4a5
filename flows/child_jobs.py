"""Sweep cells and backtest folds: the training chain, run in parallel as MLflow child runs."""

from collections.abc import Mapping
from dataclasses import replace

from tasks.estimation import estimate_durations
from tasks.experiments.cancellation import raise_if_cancelled
from tasks.experiments.child_runs import ChildResult, load_child_result
from tasks.experiments.job import TrainingJob
from tasks.experiments.parallel import open_task_runner
from tasks.experiments.training_result import build_evaluated_artifact
from tasks.records.failures import JobFailure, detach_error
from tasks.reporting.progress import log_progress
from tasks.servers.task_options import task
from tasks.tracking.registry import log_model
from tasks.tracking.runs import Run

from .train import train_and_evaluate


@task(task_run_name="{name}")
def run_child_job(job: TrainingJob, name: str, parent_run: Run) -> ChildResult:
    """Run the training chain for `job` on one worker, unless `parent_run` already has its result."""
    if finished_run := parent_run.find_finished_child(job.key):
        log_progress(f"{name}: finished earlier.")
        return load_child_result(finished_run, job.horizons[0])
    raise_if_cancelled()
    with job.open_run(name, parent_run) as run:
        result = train_and_evaluate(job, name, run)
        log_model(run, build_evaluated_artifact(job, result))
    log_progress(f"{name}: done.")
    return ChildResult(run, result.epochs, result.scorecard)


def run_child_jobs(
    jobs: Mapping[str, TrainingJob], parent_run: Run, cluster_address: str | None
) -> tuple[dict[str, ChildResult], list[JobFailure]]:
    """Return the results of `jobs` in their order, and the failures. A failed job does not stop the others."""
    if not jobs:
        return {}, []
    durations, parent_run = estimate_durations(jobs), replace(parent_run, is_remote=bool(cluster_address))
    with open_task_runner(jobs.values(), parent_run, cluster_address) as runner:
        futures = {
            name: runner.submit(run_child_job, {"job": jobs[name], "name": name, "parent_run": parent_run})
            for name in sorted(jobs, key=lambda name: -durations[name])  # longest first, which balances the workers
        }
        outcomes = {name: futures[name].result(raise_on_failure=False) for name in jobs}
    results = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, ChildResult)}
    return results, [
        JobFailure(name, detach_error(outcome)) for name, outcome in outcomes.items() if name not in results
    ]
