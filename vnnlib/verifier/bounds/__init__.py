"""Proved bounds on a network: back-substitution, relaxations, the Lagrangian bound and linear programs."""
