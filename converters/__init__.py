"""A thin reader for each framework, then one rewrite into the table."""
