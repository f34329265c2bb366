"""Checks dtrain on the GPUs of a machine or a Slurm job. It needs only Python 3.10, and PyTorch for DDP."""
