"""Data sets: finding, reading, checking and augmenting them. Only `loader` imports torch."""
