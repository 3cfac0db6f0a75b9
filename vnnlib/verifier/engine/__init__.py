"""Bounds, search and attack on a graph of linear maps and activations. Arrays hold a batch as their columns."""
