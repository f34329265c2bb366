# shellcheck shell=bash
# Copy this to slurm/site.sh, which git ignores. The job scripts source it before they start the ranks.

# The modules that dtrain was built with:
# module load gcc openmpi hdf5

# The MPI plug-in for srun, in place of the one that suits dtrain's MPI library (see srun --mpi=list):
# export SLURM_MPI_TYPE=pmix_v4

# The network interfaces that NCCL should use:
# export NCCL_SOCKET_IFNAME=ib0

# A dtrain program to use instead of the checkout's ./dtrain:
# DTRAIN=/path/to/dtrain

# How many times a failed job is retried without a new checkpoint:
# DTRAIN_RETRIES=3

# A Python with PyTorch, for the DDP baseline in slurm/acceptance.sh, if tools/setup.sh was given --torch:
# DTRAIN_PYTHON=/path/to/venv/bin/python
