"""Where temporal attention finds earlier frames: in the same batch, or in a stream's KV cache.

All hand a layer its own maps by age, with zeros for the time before a video began.
"""

from typing import Protocol

import torch
from torch import Tensor, nn


class Memory(Protocol):
    def recall(self, now: Tensor, frames: int) -> Tensor:
        """From [batch, channels, height, width] to [batch, frames, channels, height, width], the newest first."""


class Clips:
    """A batch of whole clips, each `length` frames in a row. A frame is given only itself and earlier ones."""

    def __init__(self, length: int) -> None:
        self.length = length

    def recall(self, now: Tensor, frames: int) -> Tensor:
        clips = now.unflatten(0, (-1, self.length))  # [clips, length, channels, height, width]
        padded = nn.functional.pad(clips, (0, 0, 0, 0, 0, 0, frames - 1, 0))  # zeros before each clip's start
        by_age = [padded.narrow(1, frames - 1 - age, self.length) for age in range(frames)]
        return torch.stack(by_age, dim=2).flatten(0, 1)


class Stills(Clips):
    """A batch of single frames. Each remembers copies of itself, as many as its place in a clip would give it."""

    def recall(self, now: Tensor, frames: int) -> Tensor:
        places = torch.arange(len(now), device=now.device) % self.length
        ages = torch.arange(frames, device=now.device)
        remembered = ages <= places[:, None]  # [batch, frames]
        return now[:, None] * remembered[..., None, None, None]


class Stream:
    """One frame's pass. `states` go in, a tensor for each temporal layer, and `next_states` come out."""

    def __init__(self, states: list[Tensor] | None = None) -> None:
        self.states = states
        self.next_states: list[Tensor] = []

    def recall(self, now: Tensor, frames: int) -> Tensor:
        if self.states is None:  # a video's first frame
            earlier = now.new_zeros(len(now), frames - 1, *now.shape[1:])
        else:
            earlier = self.states[len(self.next_states)]
        by_age = torch.cat([now[:, None], earlier], dim=1)
        self.next_states.append(by_age[:, :-1])
        return by_age

    def fork(self) -> "Stream":
        """A copy that a layer can read without moving this one on."""
        copy = Stream(self.states)
        copy.next_states = list(self.next_states)
        return copy
