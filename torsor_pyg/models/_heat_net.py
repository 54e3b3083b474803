"""The model for surfaces."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from .._graphs import CUES, Modes, NodeSet
from .._options import check_count, choose
from .._precision import matmul
from ..groups import get_group
from ..ops import full_precision, take
from ..reps import Rep, RepLike
from ..reps._internal import Block, check_features, from_terms, parse_block, power, turns
from ._heat_blocks import HeatBlock, Mix, Shape

Output = Literal["node", "edge", "face", "graph"]

_PREPARED = ("slopes", "cues", "outline", "world_axes")
_RADIAL = 3  # The number of scalars that place a vertex on the whole shape.


class HeatNet(nn.Module):
    """A network of heat flow and gradients on a mesh or a point cloud, which hardly depends on how that is sampled.

    It takes a `Data` or a `Batch` that has been through `PrepareSurface`, and reads the shape from what that stored.
    No gauge, rigid motion, unit of length or numbering of the vertices changes its answer.

    Args:
        irreps_in: The type of ``x``, or None to read the shape alone.
        irreps_out: The type of the output. The prefix is ``SO2``, or ``O2`` for a model that cannot tell a shape from
            its mirror image.
        hidden_channels: The number of hidden scalars.
        vectors: The number of hidden channels of each other kind in the input or the output.
        num_layers: The number of blocks.
        landmarks: How many points in space each block measures the vertices against.
        per: A row of output for each ``"node"``; for each ``"edge"`` of ``edge_index``, in its target's frame; for each
            ``"face"``, in its first corner's frame; or for each ``"graph"``, which is the mean by area, of scalars.

    Attributes:
        options: These arguments, as plain values.

    Example:
        >>> from torsor_pyg.transforms import PrepareSurface
        >>> ball = Data(pos=torch.nn.functional.normalize(torch.randn(200, 3)))
        >>> model = HeatNet(None, "SO2:3x0+1x1")  # Three logits and a tangent vector.
        >>> model(PrepareSurface(model.irreps_out, modes=16)(ball)).shape
        torch.Size([200, 5])
    """

    def __init__(
        self,
        irreps_in: RepLike | None,
        irreps_out: RepLike,
        *,
        hidden_channels: int = 64,
        vectors: int = 16,
        num_layers: int = 4,
        landmarks: int = 16,
        per: Output = "node",
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels, 2)
        check_count("vectors", vectors)
        check_count("num_layers", num_layers)
        check_count("landmarks", landmarks, 0)
        choose("per", per, Output)
        self.irreps_in = None if irreps_in is None else Rep(irreps_in)
        self.irreps_out = Rep(irreps_out)
        ends = self.irreps_out if self.irreps_in is None else self.irreps_in + self.irreps_out
        if ends.group not in (get_group("SO2"), get_group("O2")):
            raise ValueError(f"HeatNet's types start with SO2 or O2, as in 'SO2:8x0+1x1'. Got '{ends}'.")
        if per == "graph" and turns(self.irreps_out):
            raise ValueError(
                f"A whole surface has no tangent plane, so its output must be scalars, not '{irreps_out}'."
            )
        self.per = per
        self.options: dict[str, Any] = {
            "irreps_in": None if self.irreps_in is None else str(self.irreps_in),
            "irreps_out": str(self.irreps_out),
            "hidden_channels": hidden_channels,
            "vectors": vectors,
            "num_layers": num_layers,
            "landmarks": landmarks,
            "per": per,
        }

        self._mirrors = ends.group == get_group("O2")
        self._scalar = parse_block(ends.group, "trivial")
        self._cues = Rep(f"{ends.group.name}:{CUES}")
        names = dict.fromkeys(_name(block) for _, block in ends.terms if not block.trivial)
        self._kinds = [parse_block(ends.group, name) for name in names]
        self._transform = f"PrepareSurface('{from_terms(ends, [(1, kind) for kind in (self._scalar, *self._kinds)])}')"

        is_complex = not self._mirrors
        self.embed = nn.Linear(
            self._cues.terms[0].channels + _RADIAL + _count(self.irreps_in, self._scalar), hidden_channels
        )
        self.embed_others = nn.ModuleList(
            Mix(_count(self.irreps_in, kind) + (2 if kind.name == "1" else 1), vectors, is_complex)
            for kind in self._kinds
        )
        self.blocks = nn.ModuleList(
            HeatBlock(hidden_channels, self._kinds, vectors, landmarks, self._mirrors) for _ in range(num_layers)
        )
        self.heads = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(hidden_channels), nn.Linear(hidden_channels, count))
            if block.trivial
            else Mix(vectors, count, is_complex)
            for count, block in self.irreps_out.terms
        )

    def forward(self, data: Data) -> Tensor:
        """Features of the type ``irreps_out``, with a row for each node, edge, face or graph."""
        self._check(data)
        like = self.embed.weight
        with full_precision(like):
            modes = Modes(data, like.dtype, self._transform)
            shape, scalars, others = self._embed(data, modes)
            for block in self.blocks:
                scalars, others = block(scalars, others, shape)
            parts = [
                head(scalars)[..., None] if kind.trivial else head(others[self._kinds.index(kind)]).mT
                for head, (_, kind) in zip(self.heads, self.irreps_out.terms, strict=True)
            ]
            out = parts[0].flatten(2) if len(parts) == 1 else self.irreps_out.join(parts)
            if self.per == "graph":
                return modes.pages.by_graph((modes.area / modes.whole).mT @ out)[:, 0]
        out = modes.pages.collect(out)
        return out if self.per == "node" else self._mean_of_corners(out, data)

    def _check(self, data: Data) -> None:
        if not isinstance(data, Data):
            raise ValueError(f"HeatNet takes a Data or a Batch, got {type(data).__name__}. Call model(data).")
        if any(name not in data for name in _PREPARED):
            raise ValueError(f"HeatNet reads a prepared surface. Apply {self._transform} to it.")
        nodes = NodeSet.of(data)
        if not self._mirrors and nodes.setting("group") != "SO2":
            raise ValueError(
                f"The data's group is {nodes.setting('group')}, but the model's types are of SO2. Use O2's types, or "
                f"apply {self._transform} to the surface without TangentFrames."
            )
        if self.per == "face" and "face" not in data:
            raise ValueError("The model answers for faces, and the surface has none. For a cloud, use per='node'.")
        if self.irreps_in is None:
            return
        check_features(self.irreps_in, data.x)
        if data.x.shape[:-1] != data.cues.shape[:1]:
            raise ValueError(f"x must have a row for each of the {len(data.cues)} nodes, got {list(data.x.shape)}.")
        declared = Rep(nodes.setting("x_irreps") or self.irreps_in)
        if declared != self.irreps_in and (turns(declared) or turns(self.irreps_in)):
            raise ValueError(f"The data declares x as '{declared}', but the model takes '{self.irreps_in}'.")

    def _embed(self, data: Data, modes: Modes) -> tuple[Shape, Tensor, list[Tensor]]:
        def paged(rows: Tensor) -> Tensor:
            return modes.pages.spread(rows.to(modes.area.dtype))

        def given(kind: Block) -> Iterator[Tensor]:
            if self.irreps_in is not None:
                for part, (_, block) in zip(self.irreps_in.split(data.x), self.irreps_in.terms, strict=True):
                    if block == kind or (block.trivial and kind.trivial):
                        yield paged(part).mT

        pos, normal = paged(data.outline).chunk(2, 2)
        moments = modes.pages.total(pos.mT @ (pos * modes.area / modes.whole))
        square = moments.diagonal(0, 1, 2).sum(1)[:, None, None]
        pos = pos * square.rsqrt()
        long = pos @ (moments / square)  # Along the shape's long axis, with no sign to choose.
        shape = Shape(modes, self._scalar, pos, normal, paged(data.world_axes).unflatten(2, (3, 2)).mT)

        cues, bending = (part.flatten(2) for part in self._cues.split(paged(data.cues)))
        radial = torch.stack([pos.norm(dim=2) - 1, (pos * normal).sum(2), (long * normal).sum(2)], 2)
        scalars = self.embed(torch.cat([cues, 2 * radial, *(part[:, :, 0] for part in given(self._scalar))], 2))
        others = [
            embed(torch.cat([_of_shape(kind, shape, long, bending), *given(kind)], 3))
            for embed, kind in zip(self.embed_others, self._kinds, strict=True)
        ]
        return shape, scalars, others

    def _mean_of_corners(self, x: Tensor, data: Data) -> Tensor:
        if self.per == "edge":
            source, target = data.edge_index
            carried = take(x, source)
            if turns(self.irreps_out):
                carried = self.irreps_out.act(data.edge_psi.mT, carried)
            return (take(x, target) + carried) / 2

        first, *others = data.face
        total = take(x, first)
        axes = data.world_axes.unflatten(1, (3, 2))
        for corner in others:
            carried = take(x, corner)
            if turns(self.irreps_out):
                turn = get_group(NodeSet.of(data).setting("group")).project(matmul(axes[first].mT, axes[corner]))
                carried = self.irreps_out.act(turn, carried)
            total = total + carried
        return total / 3

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())


def _name(block: Block) -> str:
    """One name for each kind, whichever of its aliases the type used."""
    return "sign" if block.dim == 1 else "1" if block.name == "standard" else block.name


def _count(rep: Rep | None, kind: Block) -> int:
    terms = () if rep is None else rep.terms
    return sum(channels for channels, block in terms if block == kind or (block.trivial and kind.trivial))


def _of_shape(kind: Block, shape: Shape, long: Tensor, bending: Tensor) -> Tensor:
    """Features of that kind which the shape alone has."""
    vectors = shape.axes @ torch.stack([shape.pos, long], 3)
    if kind.name == "1":
        return vectors
    if kind.dim == 1:
        return vectors[:, :, :1, :1] * vectors[:, :, 1:, 1:] - vectors[:, :, 1:, :1] * vectors[:, :, :1, 1:]
    frequency = int(kind.name)
    pair, exponent = (vectors[..., 0], frequency) if frequency % 2 else (bending, frequency // 2)
    return torch.stack(power(pair[:, :, 0], pair[:, :, 1], exponent), 2)[..., None]
