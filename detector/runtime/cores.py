"""Count processor cores, without importing torch."""

import functools


@functools.cache
def usable_cores() -> int:
    """The cores that this process may use. A container's quota, `taskset` or Slurm may leave it only a few."""
    from joblib import cpu_count  # slow to import

    return cpu_count()
