"""The `command` decorator: a Prefect flow that connects to its server, recovers from crashes and reports failures."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol, overload

import pandas as pd
from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import ParameterBindError
from prefect.runtime import flow_run
from prefect.settings import temporary_settings
from prefect.states import State
from prefect.utilities.callables import get_call_parameters

from model.errors import UserError
from tasks.records.failures import Failure
from tasks.reporting.failures import format_failures
from tasks.reporting.formatting import group_keys_by_value
from tasks.reporting.progress import log_progress
from tasks.servers import addresses, recovery
from tasks.servers.compat import stop_prefect_event_worker
from tasks.servers.shutdown import exit_when_up_stops
from tasks.storage.environment import use_flow_environment
from tasks.storage.settings import ensure_directory
lazy from model.trained_model import TrainedModel
lazy from tasks.tracking.runs import close_mlflow_runs  # `data` has no other use for MLflow, which is slow to import

from . import arguments
lazy from .run_alerts import notify_crash


class Record(Protocol):
    def as_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Result:
    record: Any  # a `Record`, whose type depends on the flow
    rows: pd.DataFrame  # the table that --out writes
    failures: dict[str, str]

    @property
    def model(self) -> TrainedModel:
        """The model that `train` registered, ready to forecast."""
        models_by_uri = {run.model: run.trained for run in getattr(self.record, "runs", []) if run.trained}
        if len(models_by_uri) != 1:
            raise UserError(
                f"This result has {len(models_by_uri)} trained models. Each is in `record.runs[n].trained`."
            )
        return next(iter(models_by_uri.values()))

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """The object that --json prints."""
        return self.record.as_dict() | {"failures": self.failures}


class Incomplete(UserError):
    """Some tickers, cells or folds failed. `result` holds the others, or None if there are none."""

    def __init__(self, failures: Sequence[Failure], result: Result | None = None) -> None:
        super().__init__(failures, result)
        self.failures, self.result = format_failures(failures), result

    def __str__(self) -> str:
        names_by_reason = group_keys_by_value(self.failures)
        return "\n".join(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items())


def build_result(record: Record, tables: list[pd.DataFrame], failures: Sequence[Failure]) -> Result:
    """Return a Result of `record` and the concatenated `tables`, or raise Incomplete if there are `failures`.

    Raising fails the flow run, which triggers Prefect's automations and sets the exit code.
    """
    result = Result(record, pd.concat(tables or [pd.DataFrame()], ignore_index=True), format_failures(failures))
    if failures:
        raise Incomplete(failures, result if len(result.rows) else None)
    return result


@contextmanager
def connect_to_prefect() -> Iterator[None]:
    """Use nextbar's Prefect server within the block, regardless of the caller's Prefect profile."""
    url, password = addresses.ensure_prefect_api()
    settings: dict[Any, Any] = {"api.url": url, "results.local_storage_path": ensure_directory("prefect", "storage")}
    with use_flow_environment(), temporary_settings(settings | ({"api.auth_string": password} if password else {})):
        yield


class Command[**P](Flow[P, Result]):
    # The arguments are untyped, because `normalize_arguments` accepts more than the flows declare, such as DataFrames.
    @overload  # type: ignore[override]
    def __call__(self, *args: Any, return_state: Literal[True], **kwargs: Any) -> State[Result]: ...

    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Result: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call_options = {name: kwargs.pop(name) for name in ("return_state", "wait_for") if name in kwargs}
        try:
            raw_parameters = get_call_parameters(self.fn, args, kwargs, apply_defaults=False)
        except ParameterBindError as error:
            raise UserError(str(error)) from None
        # Validate before connecting, so that an invalid argument starts no server.
        parameters = self.validate_parameters(arguments.normalize_arguments(raw_parameters))
        if FlowRunContext.get():  # a subflow of a user's flow stays on that flow's server
            with use_flow_environment():
                return super().__call__(**parameters, **call_options)
        with connect_to_prefect():
            try:
                return super().__call__(**parameters, **call_options)
            finally:
                stop_prefect_event_worker()

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        _suppress_user_error_tracebacks()
        return arguments.validate_arguments(super().validate_parameters, parameters)


@functools.cache
def _suppress_user_error_tracebacks() -> None:
    def remove_traceback(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], UserError):
            record.msg, record.args, record.exc_info = "%s", (error,), None
        return True

    for logger_name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(logger_name).addFilter(remove_traceback)


@contextmanager
def _report_served_run(parameter_names: Iterable[str]) -> Iterator[None]:
    """Log the outcome of the block in the output of `up`, because a served run has no terminal.

    In a UserError, the options that match `parameter_names` become the field names of Prefect's form.
    """
    exit_when_up_stops()
    outcome = "was stopped."
    try:
        yield
        outcome = "is done."
    except Exception as error:
        outcome = f"failed. {error}"
        if isinstance(error, UserError):
            raise UserError(arguments.replace_options_with_field_names(str(error), parameter_names)) from None
        raise
    finally:
        log_progress(f"{datetime.now():%Y-%m-%d %H:%M} The {flow_run.flow_name} run {flow_run.name} {outcome}")


@contextmanager
def _fail_on_timeout() -> Iterator[None]:
    """Convert a TimeoutError to UserError, because an automation for Failed does not match the state TimedOut."""
    try:
        yield
    except TimeoutError as error:
        raise UserError(f"The run timed out. {error}") from error


def _close_abandoned_run(flow_run_id: str, flow_name: str) -> None:
    if flow_name == "forecast":
        notify_crash(flow_run_id)
    close_mlflow_runs(flow_run_id)


def close_abandoned_runs() -> None:
    recovery.close_abandoned_flow_runs(_close_abandoned_run)
    recovery.remove_expired_files()


def command[**P](function: Callable[P, Result]) -> Command[P]:
    """Return `function` as a flow that closes abandoned runs before it starts, and is marked active while it runs."""

    @functools.wraps(function)
    def run_with_recovery(*args: P.args, **kwargs: P.kwargs) -> Result:
        close_abandoned_runs()
        parameter_names = inspect.signature(function).parameters
        report_outcome = _report_served_run(parameter_names) if arguments.is_served_run() else nullcontext()
        with recovery.mark_flow_run_active(), report_outcome, _fail_on_timeout():
            return function(*args, **kwargs)

    # Prefect stores the error of a failed run regardless of `persist_result`, and its default serializer is pickle.
    return Command(run_with_recovery, persist_result=False, result_serializer="json")
