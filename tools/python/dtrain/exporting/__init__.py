"""Exports a model as a pair of graphs that dtrain trains, and checks them against the model."""
