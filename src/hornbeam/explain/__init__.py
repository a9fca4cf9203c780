"""Explanations of fitted models and their predictions."""
