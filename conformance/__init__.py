"""Compliance checks, running and auditing tools, submissions, and the suite of cases."""
