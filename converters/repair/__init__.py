"""Changes to an ONNX graph that keep its function and let it run: old opsets, scikit-learn, the chosen output."""
