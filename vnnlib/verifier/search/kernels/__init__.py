"""The compiled search, for ReLU networks with few inputs. `driver` runs it, and `explore` is its main loop."""
