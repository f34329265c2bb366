"""PyTorch reference implementations of dtrain's models, data loading and optimizers.

Parity tests and benchmarks compare dtrain with them, and `twins.exported.load` loads exported weights into
them.
"""
