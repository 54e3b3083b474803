"""A pose graph's triangles: by how much each fails to close, and what that says for its edges."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._graphs import Measurements, short_cycles
from ..groups._internal import embed
from ..ops import prefers_packed

_EDGES_IN_A_PART = 2**14
_MAX_PARTS = 16  # Each sorts all the edges again.


class Triangles(NamedTuple):
    """A row for each triangle of each edge. No turn of a node's frame changes it, nor an edge's direction.

    Attributes:
        edges: The edge that the row is for, and then the other two, ``[T, 3]`` in int32.
        errors: The squares of the chord of the holonomy's angle, and of how far it moves the first edge's nodes.
    """

    edges: Tensor
    errors: Tensor

    @classmethod
    def of(cls, edges: Measurements, turns: Tensor, shifts: Tensor, limit: int) -> "Triangles":
        """From each measurement's rotation and translation, on the CPU in float64."""
        from ._triangle_kernels import measure

        count = len(turns)
        turns = embed(turns, 3)
        shifts = torch.nn.functional.pad(shifts, (0, 3 - shifts.size(1)))
        both_turns = torch.cat([turns, turns.mT]).numpy()
        both_shifts = torch.cat([shifts, -(turns * shifts[:, :, None]).sum(1)]).numpy()

        # In parts, so that the whole list never exists in 64 bits.
        parts = np.array_split(np.arange(count), min(1 + count // _EDGES_IN_A_PART, _MAX_PARTS))
        graph = edges.u.numpy(), edges.v.numpy(), edges.num_nodes
        steps = np.concatenate([short_cycles(*graph, 3, limit, part).astype(np.uint32) for part in parts])
        errors = np.empty((len(steps), 2), np.float32)
        measure(both_turns, both_shifts, steps, errors)
        np.minimum(steps, steps - np.uint32(count), out=steps)  # Below zero, an unsigned number is huge.
        return cls(torch.from_numpy(steps.view(np.int32)), torch.from_numpy(errors))

    def to(self, like: Tensor) -> "Triangles":
        return Triangles(self.edges.to(like.device), self.errors.to(like))

    def support(self, voice: Tensor, sharpness: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge and channel, the sum over its triangles of the other two voices' product, twice.

        The first sum has only the triangles that close: each counts 1 / (1 + errors · sharpness)².

        Args:
            voice: ``[E, K]``.
            sharpness: ``[2, K]``.
        """
        if voice.dtype == torch.float32 and prefers_packed(voice):
            return _Support.apply(voice, sharpness, self)
        own, first, second = self.edges.long().unbind(1)
        loudness = voice[first] * voice[second]
        fit = 1 / (1 + self.errors[:, :1] * sharpness[0] + self.errors[:, 1:] * sharpness[1])
        zeros = torch.zeros_like(voice)
        return zeros.index_add(0, own, loudness * fit.square()), zeros.index_add(0, own, loudness)


class _Support(torch.autograd.Function):
    """`Triangles.support` with no tensor of ``[T, K]``."""

    @staticmethod
    def forward(ctx: Any, voice: Tensor, sharpness: Tensor, triangles: Triangles) -> tuple[Tensor, Tensor]:
        from ._triangle_kernels import add_support

        ctx.save_for_backward(*triangles, voice, sharpness)
        closed = voice.new_zeros(voice.shape)
        heard = voice.new_zeros(voice.shape)
        add_support(*_arrays(*triangles, voice, sharpness, closed, heard))
        return closed, heard

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_closed: Tensor, of_heard: Tensor) -> tuple[Tensor, Tensor, None]:
        from ._triangle_kernels import add_gradients

        edges, errors, voice, sharpness = ctx.saved_tensors
        of_voice = voice.new_zeros(voice.shape)
        of_sharpness = sharpness.new_zeros(sharpness.shape)
        add_gradients(*_arrays(edges, errors, voice, sharpness, of_closed, of_heard, of_voice, *of_sharpness))
        return of_voice, of_sharpness, None


def _arrays(edges: Tensor, *others: Tensor) -> list[np.ndarray]:
    """Unsigned numbers spare the kernels a test for negative indices."""
    return [edges.numpy().view(np.uint32), *(tensor.detach().contiguous().numpy() for tensor in others)]
