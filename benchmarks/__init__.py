"""Benchmarks of Hornbeam against baseline libraries. docs/benchmarks.md has the method and the results."""
