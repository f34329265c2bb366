"""Measures the all-reduce on CPUs: the bytes that a training step sends, and the time on a shaped network."""
