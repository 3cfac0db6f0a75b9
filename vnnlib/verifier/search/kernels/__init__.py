"""The compiled search, for ReLU networks with few free inputs."""
