"""The `hornbeam` command-line interface."""
