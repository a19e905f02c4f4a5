import pytest
import torch

from model.lstm.network import DenseLSTM
from model.training.adam import Adam


@pytest.mark.parametrize(("reference_class", "weight_decay"), [(torch.optim.Adam, 0), (torch.optim.AdamW, 0.5)])
def test_adam_matches_torch_defaults(reference_class, weight_decay):
    network, reference_network = (DenseLSTM(3, 4, 1, 2, torch.Generator().manual_seed(0)) for _ in range(2))
    adam = Adam(network, weight_decay)
    reference_optimiser = reference_class(reference_network.parameters(), weight_decay=weight_decay)
    for x in torch.randn(20, 6, 5, 3, generator=torch.Generator().manual_seed(0)):
        adam.apply_gradients(network(x, 2).square().mean(), 1e-3)
        reference_optimiser.zero_grad()
        reference_network(x, 2).square().mean().backward()
        reference_optimiser.step()
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict(), atol=1e-6, rtol=0)
