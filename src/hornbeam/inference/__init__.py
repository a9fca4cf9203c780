"""Prediction algorithms for packed trees. `predictor.py` selects one; where several apply, they are bit-identical."""
