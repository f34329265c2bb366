"""Writes a trained model, with its preprocessing and its decoding, as an ONNX file."""
