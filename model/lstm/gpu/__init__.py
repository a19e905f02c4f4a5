"""The paper's LSTM, forward and backward, in Triton and its lower-level language Gluon.

From the top: `self_check`; `autograd` (the torch function); `wavefront` (the order of launches) with its `plan`; the
kernels `narrow` and `wide`, which share `time_loop`; `exchange` (between the programs of `wide`); `stepwise` (for
layers that fit neither kernel); and `equations` (the cell, which all three call).
"""
