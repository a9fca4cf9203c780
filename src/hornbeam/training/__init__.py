"""Training algorithms built on the tree growers."""
