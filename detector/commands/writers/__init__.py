"""What `predict` writes: JSON lines, and drawn pictures and video or a data set."""
