"""dtrain's throughput beside PyTorch DDP's."""
