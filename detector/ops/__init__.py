"""Boxes, classes, ranks and anchors. Only `anchors` imports torch."""
