"""Star sets, for `verify` and for `reach`."""
