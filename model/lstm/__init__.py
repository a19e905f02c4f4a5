"""The paper's LSTM: the reference cell, its CPU and GPU kernels, and the networks that use them."""
