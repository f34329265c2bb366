"""PyTorch reference implementations of dtrain's training: its batches, losses and optimizers.

Parity tests and benchmarks compare dtrain with them. The models themselves are in `dtrain.models`.
"""
