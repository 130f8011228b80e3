"""The opset of a file."""

OPSET = 18
