"""File input and output for tables and models."""
