"""The speed of loading audio with speed perturbation and noise."""
