"""Benchmarks of every feature and interface against its fastest baseline, on datasets not used elsewhere."""
