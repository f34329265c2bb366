"""The error of `load` and `load_model`."""


class LoadError(ValueError):
    """The weights are absent or damaged, or do not fit the model."""
