"""Weights files: ours and Ultralytics', and transfer from them."""
