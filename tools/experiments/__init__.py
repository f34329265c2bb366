"""The experiments behind the manual's figures. tools/experiment.sh runs them."""
