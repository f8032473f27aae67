"""Inference with a stored model, and its export to ONNX or safetensors."""
