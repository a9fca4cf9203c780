"""The self-contained HTML report on a fitted model."""
