"""Guards that keep the imports of Prefect and MLflow from reconfiguring a program that calls the flows.

Importing Prefect creates ~/.prefect, closes every logging handler and takes over the root logger. The command line
imports `flows` without Prefect, so the guards are an import hook, which runs when a flow first needs the library.
"""

import logging
import logging.config
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

lazy from prefect.settings import Settings

from ..storage.environment import COMMAND_LINE_VARIABLE


class _PrefectLoggersConfigurator(logging.config.DictConfigurator):
    """Applies Prefect's logging configuration to its own loggers only. A level that the caller has set is kept."""

    def configure(self) -> None:
        config: Any = self.config
        for name in config["formatters"]:
            config["formatters"][name] = self.configure_formatter(config["formatters"][name])
        handlers = {name: self.configure_handler(config["handlers"][name]) for name in config["handlers"]}
        for name, handler in handlers.items():
            handler.name = name
        for name, options in config["loggers"].items():
            if name.partition(".")[0] == "prefect":
                logger = logging.getLogger(name)
                logger.setLevel(logger.level or options["level"])
                logger.propagate &= options.get("propagate", True)
                logger.handlers += [handlers[handler_name] for handler_name in options.get("handlers", ())]
        # Once the root logger has a handler, the records propagate to it, and must not be printed twice.
        handlers["console"].addFilter(lambda record: not logging.root.handlers)
        logging.getLogger("prefect").addHandler(handlers["console"])


@contextmanager
def _configure_only_prefect_loggers() -> Iterator[None]:
    """Limit `dictConfig` to Prefect's loggers in the block, unless the caller has a logging.yml for Prefect."""
    default_configurator, config_path = logging.config.dictConfigClass, Settings().logging.config_path
    if not (config_path and config_path.exists()):
        logging.config.dictConfigClass = _PrefectLoggersConfigurator
    try:
        yield
    finally:
        logging.config.dictConfigClass = default_configurator


@contextmanager
def _remove_new_prefect_home() -> Iterator[None]:
    """Remove the empty home that Prefect creates in the block. Prefect creates it again when it has data to store."""
    home = Settings().home
    is_new = not home.exists()
    yield
    if is_new:
        with suppress(OSError):
            home.rmdir()


@contextmanager
def _restore_configured_loggers() -> Iterator[None]:
    """Restore the loggers that had a level or a handler before the block. MLflow resets those of SQLAlchemy."""
    states = [
        (logger, logger.level, list(logger.handlers), logger.propagate)
        for logger in list(logging.root.manager.loggerDict.values())
        if isinstance(logger, logging.Logger) and (logger.level or logger.handlers)
    ]
    yield
    for logger, level, handlers, propagate in states:
        logger.setLevel(level)
        logger.handlers, logger.propagate = handlers, propagate


_GUARDS_BY_MODULE = {
    "prefect.context": _remove_new_prefect_home,
    "prefect.main": _configure_only_prefect_loggers,
    "mlflow": _restore_configured_loggers,
}


class _GuardedLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _GUARDS_BY_MODULE[self.name]():
            super().exec_module(module)


class _GuardedFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _GUARDS_BY_MODULE or COMMAND_LINE_VARIABLE in os.environ:
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _GuardedLoader(name, spec.origin)
        return spec


def install_import_guards() -> None:
    """Guard the later imports of Prefect and MLflow, except in the command line and its subprocesses."""
    sys.meta_path.insert(0, _GuardedFinder())
