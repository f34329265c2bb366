"""The built-in models in PyTorch. They import nothing else, since the benchmarks may have only PyTorch."""
