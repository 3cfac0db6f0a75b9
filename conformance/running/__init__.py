"""Deciding a benchmark with our verifier or another, on this machine or a cluster."""
