"""Runs the blocks of docs/own-model.md as they stand there."""

import json

from pages import code_blocks, follow
from programs import Run, dtrain


def test_the_walk_through_trains_on_two_nodes_and_comes_back_to_pytorch(cluster):
    blocks = code_blocks("own-model.md", until="## A label for each pixel")
    assert [language for language, _ in blocks].count("python") == 3
    follow(blocks, cluster)
    assert Run("runs/net-2-nodes").column("start", "nodes") == [2]
    for run in ("runs/net", "runs/net-2-nodes"):
        assert json.loads(dtrain("eval", run, "--json").stdout)["r2"] > 0.9
