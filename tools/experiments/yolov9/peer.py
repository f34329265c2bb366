"""Prints the seconds of each epoch of Ultralytics' trainer, with the settings of configs/bccd-yolov9t.ini.

The arguments are its data.yaml, the number of threads and the number of epochs.
"""

import sys
import time
from pathlib import Path

import torch
from ultralytics import YOLO

AUGMENTATION = {"close_mosaic": 0, "scale": 0.3, "translate": 0.1, "hsv_s": 0.5, "hsv_v": 0.3}


def main() -> None:
    data, threads, epochs = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    starts = []

    def begin(_trainer: object) -> None:
        # Left to itself, the trainer leaves one core idle.
        torch.set_num_threads(threads)
        starts.append(time.perf_counter())

    def end(_trainer: object) -> None:
        print("\nepoch_seconds", time.perf_counter() - starts[-1], flush=True)
        # The trainer would go on to validate and save.
        if len(starts) == epochs:
            sys.exit()

    model = YOLO("yolov9t.yaml")
    model.add_callback("on_train_epoch_start", begin)
    model.add_callback("on_train_epoch_end", end)
    recipe = {"imgsz": 256, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.002, "cache": "ram"}
    fastest = {"val": False, "save": False, "plots": False, "deterministic": False, "amp": False}
    project = data.parent / "runs"
    model.train(
        data=data,
        epochs=50,
        device="cpu",
        project=project,
        pretrained=False,
        **recipe,
        **fastest,
        **AUGMENTATION,
    )


if __name__ == "__main__":
    main()
