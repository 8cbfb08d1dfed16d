"""Clearance: a verifier for ONNX neural networks."""
