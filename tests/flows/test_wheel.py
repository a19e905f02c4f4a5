import json
import subprocess
import sys
import sysconfig
import venv
from types import SimpleNamespace

import pytest

from tests.flows.conftest import PROJECT_ROOT, get_shared_server_environment
from tests.flows.forecast_helpers import list_version_decisions

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """Install the wheel and the example plug-in, beside a user's model.py and tasks.py. Return a runner of its CLI.

    The virtual environment imports the dependencies from the current one, but cannot import the checkout.
    """
    directory = tmp_path_factory.mktemp("wheel")
    venv.create(directory / "env")
    pip_command = [sys.executable, "-m", "pip", "--quiet"]
    wheel_command = [*pip_command, "wheel", "--no-deps", "--no-build-isolation", "-w", directory]
    subprocess.run([*wheel_command, PROJECT_ROOT, PROJECT_ROOT / "examples/nextbar_lightgbm"], check=True)
    install_command = [*pip_command, "--python", directory / "env/bin/python", "install", "--no-deps"]
    subprocess.run([*install_command, *directory.glob("*.whl")], check=True)
    (site_packages,) = directory.glob("env/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for file_name in ("model.py", "tasks.py"):
        (directory / file_name).write_text("raise SystemExit('imported from the working directory')")

    environment = {
        variable_name: value
        for variable_name, value in get_shared_server_environment().items()
        if variable_name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")
    }

    def run_nextbar(*arguments):
        command = [directory / "env/bin/nextbar", *arguments]
        return subprocess.check_output(command, cwd=directory, env=environment, text=True)

    return SimpleNamespace(run_nextbar=run_nextbar, directory=directory, site_packages=site_packages)


@pytest.fixture(scope="module")
def wheel_training(installation):
    installation.run_nextbar("train", "--source", "sample", "--epochs", "1", "--out", "forecasts.csv")
    return SimpleNamespace(
        output_path=installation.directory / "forecasts.csv", site_packages=installation.site_packages
    )


def test_wheel_trains_despite_conflicting_module_names(wheel_training):
    assert len(wheel_training.output_path.read_text().splitlines()) == 1 + 252 * 4


def test_wheel_caches_compiled_kernels_in_site_packages(wheel_training):
    assert list(wheel_training.site_packages.glob("model/lstm/cpu/__pycache__/*.nbc"))


def test_example_plugin_becomes_champion(installation):
    list_options = ["--source", "sample", "--recipe", "lightgbm", "--name", "wheel plug-in", "--json"]
    (champion,) = json.loads(installation.run_nextbar("forecast", *list_options))["models"]
    assert list_version_decisions(champion["model"].split("/")[1]) == [("lightgbm", "promoted")]
    assert champion["reason"].startswith("lightgbm ")
    odds = json.loads(installation.run_nextbar("odds", "^IXIC", "--chance", "10%", *list_options))
    assert odds["model"] == champion["model"]
