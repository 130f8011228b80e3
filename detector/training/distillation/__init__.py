"""Training towards a teacher's features."""
