"""Measures what a job asks of the file system before it trains."""
