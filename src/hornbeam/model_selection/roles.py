"""The roles that a row can have in a train/validation split."""

UNUSED, TRAINING, VALIDATION = range(3)
