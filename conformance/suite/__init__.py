"""Holding a solver to cases whose answers are known."""
