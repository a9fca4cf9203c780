"""Estimators that implement the scikit-learn API."""
