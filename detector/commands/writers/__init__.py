"""What `predict` writes beside its JSON lines: drawn pictures and video, or a data set."""
