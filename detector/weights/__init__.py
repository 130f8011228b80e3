"""Weights files: ours and those of each family, and transfer from them."""
