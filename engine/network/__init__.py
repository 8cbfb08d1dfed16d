"""Networks: the graph, its import from ONNX, and its evaluation."""
