"""The example notebook runs, and the Python examples of the docs pass mypy."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import synthetic_data

pytestmark = pytest.mark.xdist_group("examples")

ROOT_DIRECTORY = Path(__file__).parents[1]
USER_GUIDES = ["python", "own-model", "plugins", "serving"]
# nextbar's own packages are not exempt, so they need their py.typed. The libraries that are skipped take a minute.
MYPY_CONFIG = """
[mypy]
strict = True
disallow_untyped_calls = False
[mypy-pandas.*,arch.*,yfinance.*,lightgbm.*,scipy.*,torch.*,mlflow.*,numba.*,triton.*,pyarrow.*]
ignore_missing_imports = True
follow_imports = skip
follow_imports_for_stubs = True
"""
MISTYPED_PROGRAM = """
import model
from flows.train import train

model.load("directory").save(1)
train(source="sample").no_such_attribute
"""


def extract_code(guide_name):
    text = (ROOT_DIRECTORY / "docs" / f"{guide_name}.md").read_text()
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


@pytest.fixture(scope="module")
def mypy_errors(tmp_path_factory):
    """The lines of mypy's output for the guides' code, and for `mistyped.py`."""
    directory = tmp_path_factory.mktemp("typing")
    programs = {f"guide_{index}.py": extract_code(name) for index, name in enumerate(USER_GUIDES)}
    for file_name, text in (programs | {"mistyped.py": MISTYPED_PROGRAM, "mypy.ini": MYPY_CONFIG}).items():
        (directory / file_name).write_text(text)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "."]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout.splitlines()


def test_guides_pass_mypy(mypy_errors):
    assert [line for line in mypy_errors if not line.startswith("mistyped.py")] == []


def test_mypy_finds_mistakes_in_user_code(mypy_errors):
    assert re.findall(r"mistyped.py:(\d+): error", "\n".join(mypy_errors)) == ["5", "6"]


@pytest.fixture(scope="module")
def notebook_outputs(tmp_path_factory):
    """The outputs of each code cell of the example notebook, in a real kernel."""
    directory = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.read(ROOT_DIRECTORY / "examples" / "tour.ipynb", 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(directory))
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": directory}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_notebook_shows_plot_once(notebook_outputs):
    assert ["image/png" in output.data for output in notebook_outputs[2]] == [True]


def test_notebook_reloaded_model_repeats_forecast(notebook_outputs):
    first_table, last_table = (notebook_outputs[index][-1].data["text/plain"] for index in (1, -1))
    assert re.findall(r"\d{4}\.\d", first_table) == re.findall(r"\d{4}\.\d", last_table) != []


def test_example_plugin_uses_earnings_dates_without_times():
    example = runpy.run_path(str(ROOT_DIRECTORY / "examples/nextbar_lightgbm/nextbar_lightgbm.py"))
    bars = synthetic_data.generate_bars(4).assign(next_report_in=[2, 1, 63, 62], next_report_late=float("nan"))
    features, _ = example["compute_features"](bars, 1)
    assert features["has_earnings"].tolist() == [False, True, False, False]
    assert features["is_earnings_day"].tolist() == [False, False, True, False]
