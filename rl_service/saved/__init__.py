"""What outlives a run: policy files, checkpoints, ONNX graphs and videos."""
