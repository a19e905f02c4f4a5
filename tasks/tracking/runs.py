"""MLflow runs that end in the right state, link to their Prefect run, and reopen when their job is run again."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from prefect.runtime import flow_run

from model.errors import UserError

from ..records.data_quality import DataCheck
from ..records.failures import Failure
from ..reporting.failures import format_failures, serialize_data_check
from ..servers import addresses
from ..storage.digest import compute_code_digest, compute_digest
from ..storage.locks import acquire_exclusive_lock
from ..storage.settings import ensure_directory
from .client import DEFAULT_EXPERIMENT_NAME, FAILED_TAG, MAX_VALUE_LENGTH, get_mlflow_client, search_all_runs

FLOW_RUN_TAG, CODE_TAG, KEY_TAG, PARENT_TAG = "prefect.flow_run_id", "nextbar.code", "nextbar.key", "mlflow.parentRunId"
NAME_TAG = "nextbar.name"  # a digest of the name without its number, since a filter cannot quote every character
RUNS_VIEW_QUERY = "?workflowType=machine_learning"  # without it MLflow opens its page for language models


def ensure_experiment(name: str = DEFAULT_EXPERIMENT_NAME, uri: str | None = None) -> str:
    """Return the id of the experiment `name`, which is created if it is missing."""
    client = get_mlflow_client(uri)
    if not (experiment := client.get_experiment_by_name(name)):
        if name != DEFAULT_EXPERIMENT_NAME:
            ensure_experiment(DEFAULT_EXPERIMENT_NAME, uri)  # its artifact location shows whether the home has moved
        up_uri = addresses.read_up_addresses().get("mlflow")
        is_local = client.tracking_uri.startswith("sqlite") or client.tracking_uri == up_uri
        location = ensure_directory("artifacts").as_uri() if is_local else None
        with suppress(MlflowException):  # another command may have created it meanwhile
            client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
        experiment = client.get_experiment_by_name(name)
    if not experiment or experiment.lifecycle_stage != "active":
        raise UserError(
            f"MLflow's experiment {name} is deleted or cannot be created. See `mlflow experiments restore`."
        )
    return experiment.experiment_id


def get_runs_page_url() -> str:
    return f"{addresses.get_mlflow_ui_url()}/#/experiments/{ensure_experiment()}/runs{RUNS_VIEW_QUERY}"


@dataclass(frozen=True)
class Run:
    """A run handle that, unlike MLflow's active run, other threads and machines can use."""

    tracking_uri: str
    id: str
    experiment_id: str
    ui_url: str
    is_remote: bool = False  # whether its training may move to another machine
    is_child: bool = False

    @property
    def _client(self) -> MlflowClient:
        return get_mlflow_client(self.tracking_uri)

    @property
    def url(self) -> str:
        return f"{self.ui_url}/#/experiments/{self.experiment_id}/runs/{self.id}{RUNS_VIEW_QUERY}"

    def get_artifact_url(self, artifact_path: str) -> str:
        """Return the file URL of `artifact_path` if it is on this disk, which needs no server, or else its page."""
        artifact_root = self._client.get_run(self.id).info.artifact_uri
        return (
            f"{artifact_root}/{artifact_path}"
            if artifact_root.startswith("file:")
            else self.get_artifact_page_url(artifact_path)
        )

    def get_artifact_page_url(self, artifact_path: str) -> str:
        return self.url.replace("?", f"/artifacts/{artifact_path}?")

    def log_metrics_and_tags(
        self, metrics: Mapping[str, float] | None = None, tags: Mapping[str, object] | None = None
    ) -> None:
        self.log_metric_points((name, value, 0) for name, value in (metrics or {}).items())
        if tags:
            self._client.log_batch(self.id, tags=[RunTag(name, str(value)) for name, value in tags.items()])

    def log_data_checks(self, checks: Iterable[DataCheck], failures: Iterable[Failure]) -> None:
        """Log `checks` and `failures`. The failed tickers are also a tag, since a FINISHED run can have some."""
        messages = format_failures(failures)
        content = {"tickers": list(map(serialize_data_check, checks)), "failures": messages}
        self._client.log_dict(self.id, content, "data_checks.json")
        self.log_metrics_and_tags(tags={FAILED_TAG: ",".join(messages)[:MAX_VALUE_LENGTH]} if messages else None)

    def log_metric_points(self, points: Iterable[tuple[str, float, int]]) -> None:
        if metrics := [Metric(name, float(value), int(time.time() * 1000), step) for name, value, step in points]:
            self._client.log_batch(self.id, metrics)

    def get_last_logged_step(self, metric: str) -> int:
        return max((point.step for point in self._client.get_metric_history(self.id, metric)), default=0)

    @contextmanager
    def upload_artifacts(self) -> Iterator[Path]:
        """Yield an empty directory, whose files are uploaded when the block ends."""
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory)
            self._client.log_artifacts(self.id, directory)

    @contextmanager
    def download_artifact(self, artifact_path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(
                download_artifacts(
                    run_id=self.id, artifact_path=artifact_path, dst_path=directory, tracking_uri=self.tracking_uri
                )
            )

    def find_finished_child(self, key: str) -> Run | None:
        query = _build_tag_filter({PARENT_TAG: self.id, KEY_TAG: key}) + " and status = 'FINISHED'"
        matching_runs = self._client.search_runs([self.experiment_id], query, max_results=1)
        return (
            Run(self.tracking_uri, matching_runs[0].info.run_id, self.experiment_id, self.ui_url, is_child=True)
            if matching_runs
            else None
        )

    def list_other_version_run_ids(self) -> list[str]:
        """Return the unfinished runs with the same options and data that another nextbar version started."""
        parameters = self._client.get_run(self.id).data.params
        query = f"params.data_digest = '{parameters['data_digest']}' and status != 'FINISHED'"
        other_runs = self._client.search_runs(
            [self.experiment_id], f"{query} and tags.`{CODE_TAG}` != '{compute_code_digest()}'"
        )
        return [
            other_run.info.run_id for other_run in other_runs if other_run.data.params.items() <= parameters.items()
        ]


def find_finished_run(key: str) -> Run | None:
    """Return the latest finished run of `key` in the default experiment, or None if there is none."""
    uri, experiment_id = addresses.get_mlflow_uri(), ensure_experiment()
    query = _build_tag_filter({KEY_TAG: key}) + " and status = 'FINISHED'"
    if not (matching_runs := get_mlflow_client(uri).search_runs([experiment_id], query, max_results=1)):
        return None
    return Run(uri, matching_runs[0].info.run_id, experiment_id, addresses.get_mlflow_ui_url())


def _build_tag_filter(tags: Mapping[str, str]) -> str:
    return " and ".join(f"tags.`{tag}` = '{value}'" for tag, value in tags.items())


def _number_run_name(client: MlflowClient, experiment_id: str, name: str, key: str) -> str:
    """Return `name`, with a number such as (2) if earlier runs have that name and another key than `key`."""
    query = _build_tag_filter({NAME_TAG: compute_digest(name)})
    earlier_runs = client.search_runs([experiment_id], query, ViewType.ALL, order_by=["attributes.start_time ASC"])
    keys = list(dict.fromkeys([*(run.data.tags[KEY_TAG] for run in earlier_runs), key]))
    return name if keys[0] == key else f"{name} ({keys.index(key) + 1})"


def _reopen_or_create_run(
    name: str, key: str, parameters: Mapping[str, object], parent_run: Run | None, experiment: str
) -> Run:
    """Return the latest run with `key` and the same code digest if it is unfinished, or else a new run."""
    uri = parent_run.tracking_uri if parent_run else addresses.get_mlflow_uri()
    client, experiment_id = (
        get_mlflow_client(uri),
        parent_run.experiment_id if parent_run else ensure_experiment(experiment, uri),
    )
    tags = {KEY_TAG: key, CODE_TAG: compute_code_digest()} | ({PARENT_TAG: parent_run.id} if parent_run else {})
    latest_runs = client.search_runs(
        [experiment_id], _build_tag_filter(tags), max_results=1, order_by=["attributes.start_time DESC"]
    )
    if latest_runs and latest_runs[0].info.status != "FINISHED":
        run_id = latest_runs[0].info.run_id
        client.update_run(run_id, status="RUNNING")
    else:
        tags |= {"nextbar.version": version("nextbar"), "mlflow.source.name": "nextbar"}
        tags[NAME_TAG], numbered_name = compute_digest(name), _number_run_name(client, experiment_id, name, key)
        run_id = client.create_run(experiment_id, tags=tags, run_name=numbered_name).info.run_id
        client.log_batch(
            run_id, params=[Param(option, str(value)[:MAX_VALUE_LENGTH]) for option, value in parameters.items()]
        )
    return Run(
        uri,
        run_id,
        experiment_id,
        parent_run.ui_url if parent_run else addresses.get_mlflow_ui_url(),
        bool(parent_run and parent_run.is_remote),
        is_child=bool(parent_run),
    )


@contextmanager
def open_run(
    name: str,
    key: str,
    parameters: Mapping[str, object],
    parent_run: Run | None = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
) -> Iterator[Run]:
    """Yield the run of `key`. It ends as FINISHED with the block, FAILED on an error and KILLED on a signal."""
    conflict_message = (
        "The same command is already running on the same data. Wait for it, or stop it and run this again."
    )
    with acquire_exclusive_lock(
        f"run-{compute_digest(key, parent_run and parent_run.id, experiment)}", conflict_message
    ):
        run, status = _reopen_or_create_run(name, key, parameters, parent_run, experiment), "KILLED"
        try:
            tags = {FLOW_RUN_TAG: flow_run.get_id(), "nextbar.command": flow_run.get_flow_name()}
            if not parent_run:
                flow_run_url = f"{addresses.get_prefect_ui_url()}/runs/flow-run/{flow_run.get_id()}"
                tags |= {"prefect.url": flow_run_url, "mlflow.note.content": f"[Open the Prefect run]({flow_run_url})"}
            run.log_metrics_and_tags(tags=tags)
            yield run
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            get_mlflow_client(run.tracking_uri).set_terminated(run.id, status)
        for checkpoint_path in ensure_directory("checkpoints").glob(f"{run.id}-*"):
            checkpoint_path.unlink(missing_ok=True)


def close_mlflow_runs(flow_run_id: str) -> None:
    for run in search_all_runs(_build_tag_filter({FLOW_RUN_TAG: flow_run_id}) + " and status = 'RUNNING'"):
        get_mlflow_client().set_terminated(run.info.run_id, "KILLED")
