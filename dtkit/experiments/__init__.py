"""Experiments: training, evaluation and studies."""
