"""Benchmarks dtrain's throughput against PyTorch DDP, which is called the peer. tools/bench.sh runs it."""
