import json

import numpy as np
import pytest

from model.errors import NewerFormatError, UserError
from model.forecasters.artifact import ANY_TICKER, ModelArtifact

from .fitted_forecasters import BARS, fit_forecaster


@pytest.fixture
def artifact_directory(tmp_path):
    artifact = ModelArtifact({ANY_TICKER: fit_forecaster("calibrated")}, {"A/B": fit_forecaster("har")}, {"note": 1})
    artifact.save(tmp_path)
    return tmp_path


def test_loaded_network_reproduces_forecast(artifact_directory):
    forecaster = ModelArtifact.load(artifact_directory).get_forecaster("X", BARS)
    assert forecaster.predict(BARS).to_rows().equals(fit_forecaster("calibrated").predict(BARS).to_rows())


def test_load_restores_baseline_of_ticker_with_slash(artifact_directory):
    baseline = ModelArtifact.load(artifact_directory).get_baseline("A/B", BARS)
    np.testing.assert_equal(baseline.parameters, fit_forecaster("har").parameters)


def test_get_baseline_fits_same_baseline_for_unseen_ticker(artifact_directory):
    assert ModelArtifact.load(artifact_directory).get_baseline("NEW", BARS).forecaster.name == "har"


def test_load_rejects_corrupt_weights(artifact_directory):
    weights_path = artifact_directory / "weights.safetensors"
    weight_bytes = bytearray(weights_path.read_bytes())
    weight_bytes[-2] ^= 1
    weights_path.write_bytes(weight_bytes)
    with pytest.raises(UserError, match="does not match the checksum"):
        ModelArtifact.load(artifact_directory)


def test_load_rejects_newer_format(artifact_directory):
    (artifact_directory / "config.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(NewerFormatError, match="format 99"):
        ModelArtifact.load(artifact_directory)
