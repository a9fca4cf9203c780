"""The grower of ID3, C4.5 and C5.0 trees, which have multiway splits and fractional instances."""
