"""One rewrite, from any ONNX graph into the operators of the table."""
