"""A reader or writer for each framework."""
