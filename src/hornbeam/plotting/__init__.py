"""Tree diagrams and diagnostic plots of fitted models."""
