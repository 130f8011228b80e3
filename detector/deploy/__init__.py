"""ONNX export: the graph, its precisions, and the check that every file must pass."""
