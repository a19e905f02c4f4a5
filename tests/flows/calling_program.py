"""A program with its own logging that imports and runs flows. It prints what it observes as JSON."""

import json
import logging
import sys
from pathlib import Path


def describe_loggers(names):
    loggers = map(logging.getLogger, names)
    return [repr((logger, logger.level, logger.handlers, logger.propagate, logger.disabled)) for logger in loggers]


def main(log_path):
    logging.root.addHandler(logging.FileHandler(log_path, "w"))  # once closed, it would drop every record
    logging.root.setLevel(logging.INFO)
    logging.getLogger("caller.disabled").disabled = True
    for name in ("uvicorn", "sqlalchemy.engine", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
        logging.getLogger(name).addHandler(logging.NullHandler())
    names, observations = ["", "caller", "caller.disabled", "uvicorn", "sqlalchemy.engine", "urllib3"], {}

    def observe(step):
        logging.getLogger("caller").info("The caller logs after %s.", step)
        observations[step] = {"loggers": describe_loggers(names), "home": sorted(map(str, Path.home().iterdir()))}

    observe("start")
    from flows.train import train
    from model.recipe import Recipe
    from tests import synthetic_data

    observe("import")
    train(source=synthetic_data.generate_bars(400), recipe=Recipe(recipe="calibrated", epochs=1, hidden=4))
    observe("run")
    print(json.dumps(observations))


if __name__ == "__main__":
    main(sys.argv[1])
