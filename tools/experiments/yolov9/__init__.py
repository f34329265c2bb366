"""Ultralytics' yolov9t, trained by dtrain and by its own trainer."""
