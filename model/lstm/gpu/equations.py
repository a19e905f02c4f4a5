# mypy: disable-error-code="no-untyped-def"
# Triton reads a parameter's annotation as its own type, so only the constants have one.
"""The cell's equations and their derivatives, in the paper's symbols, as `../cell.py` has them.

z is the tuple of the gates' pre-activations, in the order c, i, f, o.
"""

import triton
import triton.language as tl


@triton.jit
def sigma(x):
    return tl.clamp(0.2 * x + 0.5, 0.0, 1.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def backpropagate_sigma(x, gradient):
    """Return the gradient of `x`, given the `gradient` of sigma(x)."""
    return 0.2 * (tl.abs(x) <= 2.5).to(tl.float32) * gradient


@triton.jit
def tanh(x):
    """Return tanh(`x`) by the CPU kernel's rational approximation, which is accurate to float32 rounding."""
    x = tl.clamp(x, -8.5, 8.5, propagate_nan=tl.PropagateNan.ALL)
    x_squared = x * x
    numerator = (
        ((1.433303427e-8 * x_squared + 2.129939152e-5) * x_squared + 3.537078985e-3) * x_squared + 0.1341585983
    ) * x_squared + 1.0
    denominator = (
        ((8.171892294e-7 * x_squared + 3.353773091e-4) * x_squared + 2.603449273e-2) * x_squared + 0.4674918607
    ) * x_squared + 1.0
    return x * numerator / denominator


@triton.jit
def step_forward(z, S_previous):
    """Return the new S and y."""
    z_c, z_i, z_f, z_o = z
    S = sigma(z_i) * tanh(z_c) + sigma(z_f) * S_previous
    return S, sigma(z_o) * tanh(S)


@triton.jit
def step_backward(z, S_previous, S, dy, dS):
    """Return the gradients of `z` and of `S_previous`."""
    z_c, z_i, z_f, z_o = z
    c, phi = tanh(z_c), tanh(S)
    dS += dy * (sigma(z_o) * (1 - phi * phi))
    dz_c = dS * (sigma(z_i) * (1 - c * c))
    dz_i = backpropagate_sigma(z_i, c) * dS
    dz_f = backpropagate_sigma(z_f, S_previous) * dS
    dz_o = backpropagate_sigma(z_o, phi) * dy
    return (dz_c, dz_i, dz_f, dz_o), dS * sigma(z_f)
