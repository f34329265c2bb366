"""The bytes that a training step sends, by Open MPI's own count."""

import pytest

from experiments.all_reduce.traffic import gradients_sent
from harness.launchers import mpirun_is_hydra


def test_every_rank_sends_the_least_that_an_all_reduce_can(recipes, tmp_path):
    if mpirun_is_hydra():
        pytest.skip("MPICH does not count the bytes that it sends")
    # The gradient is about 200 kB. MPI's own all-reduce sends it twice from the busiest of four ranks.
    assert gradients_sent(recipes["transformer"], 4, tmp_path) == pytest.approx([2 * 3 / 4] * 4, abs=0.05)
