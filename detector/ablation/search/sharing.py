"""How many of a search's runs share a CPU. A small network keeps a core busy, but not several."""

import psutil
import torch

from detector.training.capacity import saved_values
from detector.training.duration import filled_fraction
from detector.training.setup import Setup

MOST_RUNS = 4  # as many as the last rounds of a screening have
WORTH_A_PROCESS = 4e9  # values that a run computes. With fewer, starting its process takes the time that is saved.
_PROCESS_BYTES = 1e9  # with PyTorch loaded
_BYTES_PER_VALUE = 8  # in float32, with room for gradients and the attention
_USABLE_MEMORY = 0.5


def runs_at_once(setup: Setup, epochs: int) -> int:
    """It is worked out, and not timed: threads change the rounding, so a resumed search must choose the same."""
    recipe = setup.record.recipe
    fraction_of_square = 1.0 if recipe.mosaic else filled_fraction(setup)
    step_values = saved_values(setup.model, max(recipe.imgsz_schedule)) * fraction_of_square * recipe.batch
    if step_values * recipe.steps_per_epoch * recipe.accumulate * epochs < WORTH_A_PROCESS:
        return 1
    run_bytes = _PROCESS_BYTES + _BYTES_PER_VALUE * step_values
    runs_in_memory = int(_USABLE_MEMORY * psutil.virtual_memory().total / run_bytes)
    return max(min(MOST_RUNS, runs_in_memory, torch.get_num_threads()), 1)
