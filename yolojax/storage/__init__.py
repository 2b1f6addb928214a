"""Checkpoints, run directories, and loading a model from any supported source."""
