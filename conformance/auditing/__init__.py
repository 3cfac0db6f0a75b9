"""Judging and scoring tools' results."""
