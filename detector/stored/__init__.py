"""The files that outlive a command: weights, runs and studies."""
