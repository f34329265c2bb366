"""Keeps Ultralytics from the network, and from the user's own settings."""

from pathlib import Path


def offline_environment(folder: Path) -> dict[str, str]:
    """Returns the variables to set before Ultralytics is imported. Its settings then go to `folder`."""
    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    # Its trainer downloads this font unless the file is there, though it draws nothing without plots.
    (folder / "Ultralytics/Arial.ttf").touch()
    return {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
