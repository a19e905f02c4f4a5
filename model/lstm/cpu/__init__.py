"""The paper's LSTM, forward and backward, compiled for the host CPU.

From the highest layer: `autograd` (the torch function), `stack` (shapes, buffers and the split over threads), `passes`
(the cell's equations and their derivatives), `products` (matrix products), `bfloat16` (their operands in that
precision) and `simd` (vectors and address arithmetic).
"""
