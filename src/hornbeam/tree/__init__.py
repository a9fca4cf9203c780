"""Tree structures: unpacked and packed layouts, split conditions, impurity criteria and node statistics."""
