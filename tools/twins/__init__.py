"""dtrain's models, data and checkpoints in plain PyTorch, for parity tests and benchmarks."""
