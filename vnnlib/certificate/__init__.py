"""Certificates of `unsat`: their format, and the checker, which shares no code with the verifier."""
