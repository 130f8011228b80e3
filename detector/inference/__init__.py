"""Prediction. Only `torch_engine` and `attention_maps` import torch, and an ONNX file needs neither."""
