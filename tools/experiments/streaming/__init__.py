"""The memory that dtrain predict needs for a large file."""
