"""The experiments behind the manual's measurements. tools/experiment.sh runs them."""
