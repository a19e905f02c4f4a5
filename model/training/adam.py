"""Adam, through torch's functional form.

`torch.optim.Adam` makes the same update, but its wrappers take a tenth of a small network's step, and its first use
imports torch's compiler.
"""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Adam with the default betas and epsilon. A `weight_decay` above 0 makes it AdamW."""

    def __init__(self, network: nn.Module, weight_decay: float = 0.0) -> None:
        self.weights = list(network.parameters())
        self.weight_decay = weight_decay
        self.first_moments = [torch.zeros_like(weight) for weight in self.weights]
        self.second_moments = [torch.zeros_like(weight) for weight in self.weights]
        self.step_counts = self.weights[0].new_zeros(len(self.weights))  # torch requires one for each weight
        self._step_count_views = list(self.step_counts.unbind())

    def apply_gradients(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.weights)]
        with torch.no_grad():
            adam(
                [*self.weights], gradients, self.first_moments, self.second_moments, [], self._step_count_views,
                lr=learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=self.weight_decay,
                decoupled_weight_decay=True, fused=True, capturable=self.step_counts.is_cuda, amsgrad=False,
                maximize=False,
            )  # fmt: skip

    def get_state(self) -> dict[str, Tensor]:
        """Return the optimiser's tensors by their names in a checkpoint. They are not copies."""
        first_moments = {f"mean{index}": moment for index, moment in enumerate(self.first_moments)}
        second_moments = {f"square{index}": moment for index, moment in enumerate(self.second_moments)}
        return {"count": self.step_counts, **first_moments, **second_moments}
