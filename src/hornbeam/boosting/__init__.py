"""Gradient boosting: the training loop, early stopping, and default hyperparameters that need no tuning."""
