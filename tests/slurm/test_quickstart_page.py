"""Runs the blocks of docs/quickstart.md as they stand there, and checks the outputs that the page shows."""

from pathlib import Path

from pages import code_blocks, follow
from programs import Run


def test_the_quickstart_trains_on_a_table_on_two_nodes_and_prints_what_the_page_shows(cluster):
    (_, setup), *blocks = code_blocks("quickstart.md")
    # tools/test.sh has already run these two commands, so the test leaves them out.
    assert setup == "tools/setup.sh\n. tools/activate.sh\n"
    assert [language for language, _ in blocks].count("text") == 6
    follow(blocks, cluster)
    run = Run("runs/two-nodes")
    assert run.column("start", "nodes") == [2]
    assert max(run.column("valid", "accuracy")) > 0.95
    assert Path("runs/one-node/report.html").exists()
    assert Path("mine.safetensors").exists()
