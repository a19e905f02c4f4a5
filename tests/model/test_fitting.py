import pytest
import torch

from model.errors import UserError
from model.evaluation.periods import choose_split
from model.fitting import fit_network
from model.forecasters import paper
from model.recipe import Recipe
from tests import synthetic_data


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")
def test_fit_network_rejects_cuda_without_gpu():
    recipe, bars_by_ticker = Recipe(device="cuda"), {"A": synthetic_data.generate_bars(700)}
    with pytest.raises(UserError, match="no CUDA device"):
        fit_network(recipe, bars_by_ticker, choose_split(bars_by_ticker, recipe), paper.NETWORK)
