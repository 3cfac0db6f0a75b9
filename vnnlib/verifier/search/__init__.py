"""Searches for a solution or a proof: the attack, and branch and bound."""
