"""From ONNX nodes to the graph of the engine."""
