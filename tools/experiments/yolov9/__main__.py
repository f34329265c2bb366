"""Times an epoch of Ultralytics' yolov9t in dtrain and in its own trainer, in alternating trials."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from experiments.common.runs import print_table, train
from experiments.yolov9.offline import offline_environment
from experiments.yolov9.voc import read_split
from harness.events import events
from harness.process import execute
from harness.programs import ROOT, SHARD

BATCH = 8
#: The first epoch fills caches on both sides, so only the second is timed.
EPOCHS = 2


def write_yolo_layout(voc: Path, folder: Path) -> int:
    """Writes the training split in Ultralytics' layout, and returns its number of classes."""
    images = read_split(voc, "train")
    names = sorted({name for image in images for name, _ in image.objects})
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for image in images:
        shutil.copy(image.file, folder / "images")
        lines = [
            f"{names.index(name)} {(x + w / 2) / image.width} {(y + h / 2) / image.height} "
            f"{w / image.width} {h / image.height}\n"
            for name, (x, y, w, h) in image.objects
        ]
        (folder / f"labels/{image.file.stem}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"train: images\nval: images\nnames: {names}\n")
    return len(names)


def export_model(classes: int, file: Path) -> None:
    import torch
    from ultralytics.nn.tasks import DetectionModel

    import dtrain

    dtrain.export(DetectionModel("yolov9t.yaml", nc=classes, verbose=False), torch.rand(2, 3, 256, 256), file)


def dtrains_epoch(folder: Path, cores: int) -> float:
    run = folder / "run"
    shutil.rmtree(run, ignore_errors=True)
    keys = {"config": ROOT / "configs/bccd-yolov9t.ini", "model.file": folder / "model.pt2", "run.dir": run}
    data = {"data.train": folder / "shards", "data.valid": "", "batch.size": BATCH // cores}
    # Ultralytics' trainer always keeps a moving average of the weights.
    same_work = {"optim.ema": 0.999, "log.every": "1epoch", "run.stop_after": f"{EPOCHS}epochs"}
    train(keys | data | same_work, ranks=cores)
    before, after = (float(step["elapsed_s"]) for step in events(run, "step")[-2:])
    return after - before


def peers_epoch(folder: Path, cores: int) -> float:
    command = [sys.executable, "-m", "experiments.yolov9.peer", folder / "data.yaml", cores, EPOCHS]
    return float(re.findall(r"epoch_seconds (\S+)", execute("Ultralytics' trainer", command))[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/experiment.sh yolov9", description=__doc__)
    parser.add_argument(
        "voc", type=Path, help="a dataset in Pascal VOC's layout, such as downloads/bccd/BCCD"
    )
    parser.add_argument(
        "--cores", type=int, default=2, choices=[1, 2, 4, 8], help="dtrain's ranks, and the peer's threads"
    )
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(offline_environment(folder / "settings"))
        export_model(write_yolo_layout(options.voc, folder), folder / "model.pt2")
        execute("dtrain-shard", [SHARD, "yolo", folder / "data.yaml", "--out", folder / "shards"])
        trials = [
            (peers_epoch(folder, options.cores), dtrains_epoch(folder, options.cores))
            for _ in range(options.trials)
        ]
    ratios = [theirs / ours for theirs, ours in trials]
    seconds = [f"{median(side):.1f} s" for side in zip(*trials, strict=True)]
    row = [*seconds, f"{median(ratios):.2f}×", f"{min(ratios):.2f} to {max(ratios):.2f}"]
    print_table(["Ultralytics' epoch", "dtrain's", "Ratio", "Its range"], [row])


if __name__ == "__main__":
    main()
