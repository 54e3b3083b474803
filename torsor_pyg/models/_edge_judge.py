"""A network that tells a pose graph's good edges from its bad ones, by their triangles."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter

from .._graphs import EdgeSet, Measurements, Potential, check_frames
from .._options import check_count
from .._precision import cast_like, working_dtype, working_precision
from ..groups import get_group
from ..groups._internal import refine
from ._triangles import Triangles

_GROUPS = ("SO2", "SO3", "SE2", "SE3")
_VOICES = 16
# Many doubtful edges that agree must not outvote one that is surely precise. So the weights are steep.
_DECISIVE = 1  # The column of the output that gives them.
_SHARPNESS = 6
_LEAST_WEIGHT = 1e-9  # The solver needs some weight on every edge that holds the graph together.


class Evidence(NamedTuple):
    """All that the network sees of a graph's M measurements, each of which is an edge and its reverse.

    Attributes:
        unit: The median length of the translations in each one's graph.
        features: Its own length in that unit, how few triangles it has, and its scores.
        counts: Its number of triangles.
    """

    edges: Measurements
    turns: Tensor
    shifts: Tensor
    unit: Tensor
    features: Tensor
    counts: Tensor
    triangles: Triangles


class EdgeJudge(nn.Module):
    """Predicts how near each edge of a pose graph is to the truth, from the holonomies of its triangles.

    A triangle that closes speaks for an edge, and one that fails speaks against it, each as loudly as the network
    trusts its other two edges. No turn of the nodes' frames and no unit of length changes the answer. Nor does the
    numbering, while one node of each edge has at most ``limit`` edges. Above that, the numbers pick the sample.

    Args:
        group: ``"SO2"`` or ``"SO3"`` to read rotations alone, and ``"SE2"`` or ``"SE3"`` for whole poses.
        hidden_channels: The width of an edge's features.
        num_layers: The rounds of messages.
        edge_dim: The number of your matcher's scores for each edge, in ``data.edge_score``.
        limit: The most triangles of one edge.

    Attributes:
        angles: The errors, in degrees, that the first columns of the output are about.
        distances: Those of the other columns, for whole poses, in the median length of the graph's translations.
        options: The arguments that build it again.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from torsor_pyg.models import EdgeJudge
        >>> from torsor_pyg.transforms import ToUndirected
        >>> pairs = torch.triu_indices(4, 4, 1)
        >>> data = ToUndirected()(Data(edge_index=pairs, edge_psi=torch.eye(3).repeat(6, 1, 1), num_nodes=4))
        >>> EdgeJudge("SO3")(data).shape
        torch.Size([12, 5])
    """

    angles = (1.25, 2.5, 5.0, 10.0, 20.0)
    distances = (0.05, 0.15, 0.45)

    def __init__(
        self, group: str, *, hidden_channels: int = 32, num_layers: int = 6, edge_dim: int = 0, limit: int = 128
    ) -> None:
        super().__init__()
        if str(group) not in _GROUPS:
            raise ValueError(f"EdgeJudge reads {', '.join(_GROUPS)}, got {group!r}. For another group, use CycleConv.")
        check_count("hidden_channels", hidden_channels, 2)
        check_count("num_layers", num_layers)
        check_count("edge_dim", edge_dim, 0)
        check_count("limit", limit)
        self.options: dict[str, Any] = {
            "group": str(group),
            "hidden_channels": hidden_channels,
            "num_layers": num_layers,
            "edge_dim": edge_dim,
            "limit": limit,
        }
        self.group = get_group(group)
        self._dim = int(str(group)[-1])
        self._reads_poses = self.group.dim > self._dim

        self.start = nn.Linear(2 + edge_dim, hidden_channels)
        self.rounds = nn.ModuleList(_Round(hidden_channels) for _ in range(num_layers))
        self.head = nn.Linear(hidden_channels, len(self.angles) + self._reads_poses * len(self.distances))

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        for module in self.modules():
            if isinstance(module, nn.Linear | _Round):
                module.reset_parameters()

    def forward(self, data: Data) -> Tensor:
        """For each stored edge, the logits that it is within each of `angles`, and then `distances`, of the truth.

        Args:
            data: A graph or a `Batch` with both directions of each edge, as for `synchronize`.
        """
        evidence = self._read(data)
        logits = self.head(self._hear(evidence)[-1])
        return logits[evidence.edges.owner.to(logits.device)]

    def loss(self, data: Data, poses: Tensor) -> Tensor:
        """The cross-entropy of the logits, and a little of that after each of the later rounds.

        Args:
            data: As for `forward`.
            poses: The truth, from each node to the world, in the potential's group, like `Synchronization.poses`.
        """
        evidence = self._read(data)
        check_frames(poses, EdgeSet.of(data).group, "poses", evidence.edges.num_nodes)
        logits = self.head(torch.stack(self._hear(evidence)[(len(self.rounds) - 1) // 2 :]))
        logits = logits.to(working_dtype(logits))
        targets = cast_like(self._targets(evidence, poses.detach().cpu().double()), logits)
        losses = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        losses = losses.sum(1).mean(1) / max(1, len(targets))
        return losses[-1] + 0.3 * losses[:-1].sum()

    @torch.no_grad()
    def weigh(self, data: Data) -> Data:
        """A copy of the graph for ``synchronize(robust=True)``, whose weights are multiplied by the network's trust.

        That is the sixth power of the chance that an edge is within 2.5°, over the best such in its graph.
        """
        trust = _SHARPNESS * F.logsigmoid(cast_like(self(data)[:, _DECISIVE], working_precision(data.edge_psi[:0])))
        graph = _graph_of_edges(data, data.edge_index[0]).to(trust.device)
        trust = (trust - scatter(trust, graph, reduce="max")[graph]).exp().clamp_min(_LEAST_WEIGHT)

        weighed = copy.copy(data)
        names = ["edge_weight"] + ["edge_translation_weight"] * ("edge_translation_weight" in data)
        EdgeSet.of(weighed).set({name: trust * data.get(name, 1) for name in names})
        return weighed

    def _read(self, data: Data) -> Evidence:
        potential = Potential.of(data)
        dim = self._dim
        readable = {self.group, get_group(f"SE{dim}")}
        if potential.group not in readable:
            raise ValueError(
                f"This model judges edges in {self.group}, but the graph's lie in {potential.group}. Train one on "
                "graphs like this. In Python, whole poses also need data.group."
            )
        edges = Measurements.of(potential)
        psi = potential.psi.detach().cpu()[edges.first].double()
        turns = refine(get_group(f"SO{dim}"), psi[:, :dim, :dim].contiguous())
        shifts = psi[:, :dim, dim] if self._reads_poses else psi.new_zeros(len(psi), dim)
        if self._reads_poses and len(shifts) and not shifts.any():
            raise ValueError("This model reads whole poses, but the graph has no translations. Train one on rotations.")

        unit = _units(shifts.norm(dim=1), _graph_of_edges(data, edges.u))
        shifts = shifts / unit[:, None]
        triangles = Triangles.of(edges, turns, shifts, self.options["limit"])
        counts = triangles.edges[:, 0].bincount(minlength=len(psi)).double()
        lengths = (shifts.norm(dim=1) + 0.03).log() * self._reads_poses
        features = torch.column_stack([lengths, 2 / (1 + counts), self._scores(data, edges)])
        return Evidence(edges, turns, shifts, unit, features, counts, triangles)

    def _scores(self, data: Data, edges: Measurements) -> Tensor:
        """The mean of the two directions', on a scale that is logarithmic for large ones."""
        width = self.options["edge_dim"]
        if not width:
            return torch.zeros(len(edges.first), 0)
        scores = data.get("edge_score")
        count = len(edges.owner)
        if not isinstance(scores, Tensor) or scores.shape not in [(count, width)] + [(count,)] * (width == 1):
            got = list(scores.shape) if isinstance(scores, Tensor) else scores
            raise ValueError(f"This model reads a matcher's scores. Set edge_score, {[count, width]}; got {got}.")
        if not scores.isfinite().all():
            raise ValueError("edge_score is not finite. Give an edge without a score a typical one.")
        scores = scores.cpu().double().view(count, width).asinh()
        return (scores[edges.first] + scores[edges.second]) / 2

    def _hear(self, evidence: Evidence) -> list[Tensor]:
        """The edges' normalised features after each round."""
        like = self.start.weight
        wide = like.new_empty(0, dtype=working_dtype(like))
        ends = torch.stack([evidence.edges.u, evidence.edges.v]).to(like.device)
        degree = ends.flatten().bincount(minlength=evidence.edges.num_nodes).clamp_min(1)
        graph = _Graph(
            ends, degree[:, None].to(wide), cast_like(evidence.counts[:, None], wide), evidence.triangles.to(wide)
        )

        x = self.start(cast_like(evidence.features, like))
        states = [F.layer_norm(x, x.shape[-1:])]
        for layer in self.rounds:
            x = x + layer(states[-1], graph)
            states.append(F.layer_norm(x, x.shape[-1:]))
        return states[1:]

    def _targets(self, evidence: Evidence, poses: Tensor) -> Tensor:
        """Near 1 where an edge's error is within a column's, and near 0 where it is not."""
        dim = self._dim
        at_u = poses[evidence.edges.u]
        at_v = poses[evidence.edges.v]
        carried = at_u[:, :dim, :dim] @ evidence.turns
        chord = torch.linalg.matrix_norm(carried - at_v[:, :dim, :dim]) / 8**0.5
        ratios = (2 * chord.clamp_max(1).asin()).rad2deg()[:, None] / poses.new_tensor(self.angles)
        if self._reads_poses:
            step = (at_v[:, :dim, dim:] - at_u[:, :dim, dim:]) / evidence.unit[:, None, None]
            shifts = evidence.shifts[:, :, None]
            from_u = (at_u[:, :dim, :dim] @ shifts - step).square().sum(1)
            from_v = (at_v[:, :dim, :dim] @ (evidence.turns.mT @ shifts) - step).square().sum(1)
            ratios = torch.cat([ratios, ((from_u + from_v) / 2).sqrt() / poses.new_tensor(self.distances)], 1)
        return 1 / (1 + ratios**4)

    def extra_repr(self) -> str:
        return repr(self.group.name)


def _graph_of_edges(data: Data, sources: Tensor) -> Tensor:
    return data.batch.to(sources.device)[sources] if isinstance(data, Batch) else torch.zeros_like(sources).long()


def _units(lengths: Tensor, graph: Tensor) -> Tensor:
    """For each edge, the median length in its graph. Edges that only say "the same place" are left out."""
    unit = torch.ones_like(lengths)
    for number in graph.unique():
        is_member = graph == number
        own = lengths[is_member]
        if own.any():
            unit[is_member] = own[own > 1e-6 * own.mean()].median()
    return unit


class _Graph(NamedTuple):
    ends: Tensor
    degree: Tensor
    counts: Tensor
    triangles: Triangles


class _Round(nn.Module):
    """Each edge hears from its triangles, on several scales, and from the edges at its two nodes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.voice = nn.Linear(width, _VOICES)
        self.scales = nn.Parameter(torch.empty(2, _VOICES))  # Half the logarithm of each voice's angle and distance.
        self.node = nn.Sequential(nn.Linear(2 * width + 1, 2 * width), nn.SiLU(), nn.Linear(2 * width, 2 * width))
        self.edge = nn.Linear(width + 2 * _VOICES, 2 * width)
        self.out = nn.Linear(2 * width, width)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        angles = torch.tensor([2.0, 4, 8, 16, 4, 8, 16, 40]).deg2rad()
        distances = torch.tensor([10, 10, 10, 10, 0.1, 0.2, 0.4, 1])
        self.scales.normal_(0, 0.1).add_(torch.stack([angles, distances]).repeat(1, 2).log().to(self.scales) / 2)

    def forward(self, x: Tensor, graph: _Graph) -> Tensor:
        voice = self.voice(x).sigmoid().to(graph.counts.dtype)
        closed, heard = graph.triangles.support(voice, (-4 * self.scales.to(voice.dtype)).exp())
        closed = (closed + 1e-4).log()
        agreement = (closed - (heard + 1e-2).log()) / 2 + 1
        amount = (closed - (graph.counts + 2).log()) / 3 + 1.5

        # A node knows the mean of all its edges, that of the ones it trusts, and how many those are.
        u, v = graph.ends
        trust = voice[:, :1]
        told = torch.cat([x, x * trust, trust], 1)
        sums = told.new_zeros(len(graph.degree), told.size(1)).index_add(0, u, told).index_add(0, v, told)
        plain, trusted, total = sums.split([x.size(1), x.size(1), 1], 1)
        summary = torch.cat(
            [plain / graph.degree, trusted / (total + 0.1), (total / graph.degree + 1e-3).log() / 2 + 1], 1
        )
        nodes = self.node(summary.to(x.dtype))

        hidden = self.edge(torch.cat([x, agreement, amount], 1).to(x.dtype))
        return self.out(F.silu(hidden + nodes.index_select(0, u) + nodes.index_select(0, v)))
