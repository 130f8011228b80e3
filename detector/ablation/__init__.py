"""Ablation studies: paired runs, their statistics, and the report."""
