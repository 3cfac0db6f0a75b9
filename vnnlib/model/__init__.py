"""Loading ONNX models as they are published, checking them, and running them on onnxruntime."""
