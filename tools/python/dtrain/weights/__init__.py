"""Reads trained weights from a run, a checkpoint or an export."""
