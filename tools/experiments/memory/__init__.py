"""The memory that a rank needs for a large model."""
