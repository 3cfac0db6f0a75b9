"""Bounds that sweep the graph itself, for networks and boxes that the dense core cannot hold."""
