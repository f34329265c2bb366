"""The models that the checks bring as files. Each module writes one when it is run."""
