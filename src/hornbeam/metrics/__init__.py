"""Evaluation metrics on encoded NumPy arrays. Importing this package does not import scikit-learn."""
