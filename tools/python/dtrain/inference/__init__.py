"""Runs a trained built-in model as `dtrain predict` does, with its preprocessing and its decoding."""
