"""Boxes, letterboxing and anchors. Only `anchors` imports torch."""
