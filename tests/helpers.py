"""Graphs to test on, and oracles that share no code with the library."""

import re

import torch
from e3nn import o3
from hypothesis import strategies as st
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.reps import Rep

# A type for each group, with every kind of term and multiplicities that fill no vector.
CASES = [
    ("SO3", "3x0e+2x1o+1x2e+2x1o"),
    ("O3", "2x0e+1x0o+2x1o+1x1e+1x2e+1x2o"),
    ("SO2", "SO2:3x0+2x1+1x2+1x3"),
]


def relative_error(got, expected):
    assert got.shape == expected.shape
    assert expected.norm() > 0
    return float((got - expected).detach().norm() / expected.detach().norm())


def random_graph(group="SO3", irreps="2x0e+2x1o+1x2e", nodes=9, pairs=14, *, isolated=0, flat=False):
    """A connected graph in both directions, with repeated pairs, in random order, and then the isolated nodes."""
    found = get_group(group)
    source = torch.cat([torch.arange(1, nodes), torch.randint(nodes, (pairs - nodes + 1,))])
    target = (source + torch.randint(1, nodes, (pairs,))) % nodes
    target[: nodes - 1] = (torch.rand(nodes - 1) * source[: nodes - 1]).long()
    poses = found.sample(nodes + isolated)
    psi = poses[source] @ poses[target].mT if flat else found.sample(pairs)
    order = torch.randperm(2 * pairs)
    data = Data(
        x=torch.randn(nodes + isolated, Rep(irreps).dim),
        edge_index=torch.stack([torch.cat([source, target]), torch.cat([target, source])])[:, order],
        edge_psi=torch.cat([psi, psi.mT])[order],
        edge_weight=(torch.rand(pairs) + 0.5).repeat(2)[order],
        x_irreps=irreps,
        group=group,
    )
    if flat:
        data.x = Rep(irreps).act(poses, data.x[:1].expand_as(data.x))
    return data


def rho(irreps, g):
    """The dense matrix of one element, from e3nn or from the angle. It needs float64 as the default dtype."""
    if not irreps.startswith("SO2:"):
        return o3.Irreps(irreps).D_from_matrix(g)
    angle, blocks = torch.atan2(g[1, 0], g[0, 0]), []
    for channels, k in re.findall(r"(\d+)x(\d+)", irreps):
        cos, sin = torch.cos(int(k) * angle), torch.sin(int(k) * angle)
        blocks += [torch.tensor([[cos, -sin], [sin, cos]]) if int(k) else torch.eye(1)] * int(channels)
    return torch.block_diag(*blocks)


def unfused(conv):
    """The same layer, made to call message(), aggregate() and update()."""
    conv.register_message_forward_hook(lambda *_: None)
    return conv


def ops_called(function):
    with torch.profiler.profile() as profile:
        function()
    return {event.key for event in profile.key_averages()}


def runs_a_kernel(function):
    """Whether a fused kernel transports, on its own or as part of a whole layer."""
    return bool({"torsor_pyg::transport", "_Convolve"} & ops_called(function))


def assert_same_graph(a, b, atol=1e-9):
    for ours, theirs in zip(a.stores, b.stores, strict=True):
        assert set(ours) - {"num_nodes"} == set(theirs) - {"num_nodes"}
        for key in set(ours) - {"num_nodes"}:
            if isinstance(ours[key], torch.Tensor):
                torch.testing.assert_close(ours[key], theirs[key], atol=atol, rtol=0, msg=lambda m, k=key: f"{k}: {m}")
            else:
                assert ours[key] == theirs[key]


@st.composite
def mutated(draw, content):
    """A file's bytes after a few cuts and insertions."""
    inserts = st.sampled_from([b"", b"-", b"9" * 25, b"\n", b"\xff" * 8, b"\0", b"x", b" 4", b"e999", b"[", b"nan"])
    for position, length, insert in draw(
        st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 9), inserts), max_size=3)
    ):
        content = content[: position % len(content)] + insert + content[position % len(content) + length :]
    return content
