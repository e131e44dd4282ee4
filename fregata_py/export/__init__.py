"""A fitted model as a formula in another language: SQL, ONNX, or Python for one record at a time."""
