"""Products of a potential along paths."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import Potential
from .._precision import matmul, working_precision

Nodes = Tensor | Sequence[int] | Sequence[Sequence[int]]


def transport(data: Data, path: Nodes) -> Tensor:
    """The group element that takes coordinates at a path's first node to its last node's, along that path.

    For one edge (u, v) it is ψ_uv⁻¹. `Rep.act` carries features with it. Edges may be walked in either direction.
    Repeating a node stays in place, and never walks a self-loop.

    Args:
        data: The graph.
        path: The nodes in order, shape ``[L]``, or ``[..., L]`` for many paths of one length.

    Returns:
        Shape ``[d, d]`` or ``[..., d, d]``.
    """
    potential = Potential.of(data)
    return _walk(potential, _nodes(path, potential))


def holonomy(data: Data, cycle: Nodes) -> Tensor:
    """The `transport` once round a cycle, in its first node's frame. A flat potential always gives the identity.

    Args:
        data: The graph.
        cycle: The nodes in order, shape ``[L]`` or ``[..., L]``, such as ``face.T``. Repeating the first at the end
            is optional.
    """
    potential = Potential.of(data)
    nodes = _nodes(cycle, potential)
    return _walk(potential, torch.cat([nodes, nodes[..., :1]], -1))


def _nodes(path: Nodes, potential: Potential) -> Tensor:
    nodes = torch.as_tensor(path, device=potential.psi.device)
    if not nodes.dim() or not nodes.size(-1) or nodes.is_floating_point():
        raise ValueError(f"A path is a list of one or more node numbers, got {nodes.dtype} {list(nodes.shape)}.")
    if (outside := nodes[(nodes < 0) | (nodes >= potential.num_nodes)]).numel():
        raise ValueError(f"The path names node {int(outside[0])}, but there are {potential.num_nodes} nodes.")
    return nodes.long()


def _walk(potential: Potential, nodes: Tensor) -> Tensor:
    edge_index, psi, group, count = potential
    psi = working_precision(psi)
    # Every way to step from one node to another, with ψ_(end, start). Staying in place is the identity.
    source, target = edge_index
    keys, order = torch.cat([source * count + target, target * count + source]).sort(stable=True)
    matrices = torch.cat([torch.cat([group.inverse(psi), psi])[order], group.identity(1).to(psi)])
    start, end = nodes[..., :-1].flatten(), nodes[..., 1:].flatten()
    first, stop = (torch.searchsorted(keys, start * count + end, right=right) for right in (False, True))
    first, stop = first.masked_fill(start == end, len(keys)), stop.masked_fill(start == end, len(keys) + 1)

    step = torch.repeat_interleave(stop - first)
    choice = torch.arange(len(step), device=step.device) - torch.searchsorted(step, step) + first[step]
    differs = torch.linalg.matrix_norm((matrices[choice] - matrices[first[step]]).detach()) > potential.tolerance(None)
    for steps, fault in (
        ((first == stop).nonzero()[:, 0], "no edge joins them. Give every node along the way"),
        (
            step[differs],
            "the edges between them differ, and nodes alone do not say which to take. For distinct links, as on a "
            "lattice two sites wide, list the edges and use nn.Holonomy. Only repeated measurements of one link should "
            "be merged, with transforms.Coalesce",
        ),
    ):
        if len(steps):
            raise ValueError(f"The path steps from node {int(start[steps[0]])} to {int(end[steps[0]])}, but {fault}.")

    factors = matrices[first].view(*nodes.shape[:-1], nodes.size(-1) - 1, group.dim, group.dim)
    identity = matrices[-1].expand(*nodes.shape[:-1], 1, -1, -1)
    while factors.size(-3) != 1:
        factors = torch.cat([factors, identity], -3) if factors.size(-3) % 2 or not factors.size(-3) else factors
        factors = matmul(factors[..., 1::2, :, :], factors[..., ::2, :, :]) if factors.size(-3) > 1 else factors
    return factors.squeeze(-3).to(potential.psi.dtype)
