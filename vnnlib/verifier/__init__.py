"""Deciding queries: lowering to the engine's graph, and what surrounds the search."""
