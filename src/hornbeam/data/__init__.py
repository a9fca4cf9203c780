"""Conversion of input tables to numeric arrays: container adapters, raw columns, the schema and the encoded table."""
