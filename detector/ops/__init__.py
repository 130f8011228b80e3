"""Boxes, classes and anchors. Only `anchors` imports torch."""
