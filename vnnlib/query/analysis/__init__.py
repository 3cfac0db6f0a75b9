"""What can be said of a query: its input region, its theories, its likely mistakes, and whether it equals another."""
