"""The losses that gradient boosting minimizes."""
