"""Holding queries, models and benchmarks to the standard."""
