"""A network as the engine sees it: a graph of linear operators and activations, with their rounding."""
