"""Converting and comparing models: the converters, with the verifier as a further check."""
