"""Decide each setting of a run once, and say why."""
