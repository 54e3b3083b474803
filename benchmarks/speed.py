"""`python -m benchmarks.speed [CASE ...]`: the layers beside their peers.

With no cases named, it runs all and writes the docs' table and plot.

Times are forward and backward on two threads, with `x` requiring its gradient and a root weight on both sides, unless a
row says otherwise. Every output is first checked against the plain path.
"""

import argparse
import copy
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from e3nn import o3
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import scatter, to_torch_csr_tensor

from benchmarks.common import RESULTS, interleaved, save
from benchmarks.layers import peers
from benchmarks.layers.problems import STANDARD, Problem, random_pairs, view_pairs
from torsor_pyg import ops
from torsor_pyg.groups import get_group
from torsor_pyg.nn import FrustrationLoss, PreparedGraph
from torsor_pyg.nn._node._linear import pack
from torsor_pyg.reps import wigner_d

BLOCKS = "block by block"
SMALL_TYPES = STANDARD, "1x1o", "8x0e+4x1o", "SO2:8x0+8x1+4x2", "C8:4xregular", "O5:8xtrivial+4xstandard"


class Row(NamedTuple):
    """Ours and a peer in milliseconds, and the most that their ratio should be."""

    what: str
    peer: str
    ours_ms: float
    peer_ms: float
    target: float


def standard() -> Iterator[Row]:
    p = Problem(STANDARD, random_pairs(20_000, 160_000))
    graph = PreparedGraph(p.edge_index, p.psi, p.rep, p.nodes)
    sage = SAGEConv(p.rep.dim, p.rep.dim)
    adjacency = to_torch_csr_tensor(p.edge_index, size=(p.nodes, p.nodes))
    layers = {"plain": p.layer, "prepared": lambda: p.conv(p.x, graph), BLOCKS: p.block_by_block()}
    p.check(p.plain_layer, *layers.values())
    ms = p.time({**layers, "sage": lambda: sage(p.x, adjacency)}, 11)
    yield Row("Layer", BLOCKS, ms["plain"], ms[BLOCKS], 1 / 5)
    yield Row("Layer", "`SAGEConv` on CSR", ms["plain"], ms["sage"], 0.65)
    yield Row("Layer, prepared", "`SAGEConv` on CSR", ms["prepared"], ms["sage"], 0.45)


def transport() -> Iterator[Row]:
    p = Problem(STANDARD, random_pairs(20_000, 160_000))
    x, route = p.x.detach(), PreparedGraph(p.edge_index, p.psi, p.rep, p.nodes)._route
    packed = pack(p.rep, x)
    action = route.action(p.rep, x.dtype)
    adjacency = to_torch_csr_tensor(p.edge_index, size=(p.nodes, p.nodes))

    def ours() -> list[Tensor]:
        return ops.transport_packed(packed, action, None, route.edges)

    expected = scatter(p.rep.act(p.psi.mT, x[p.edge_index[0]]), p.edge_index[1])
    torch.testing.assert_close(ops.unpack(ours()), expected, atol=1e-4, rtol=1e-4)
    seconds = interleaved({"ours": ours, "peer": lambda: torch.sparse.mm(adjacency, x)}, 41)
    yield Row(
        "Transport alone, prepared, forward", "`torch.sparse.mm`", 1e3 * seconds["ours"], 1e3 * seconds["peer"], 1.25
    )


def potential_gradient() -> Iterator[Row]:
    p = Problem(STANDARD, random_pairs(20_000, 160_000))
    p.psi.requires_grad_()
    ours, plain = (torch.autograd.grad(function(), p.psi, p.grad)[0] for function in (p.layer, p.plain_layer))
    assert (ours - plain).norm() <= 1e-4 * plain.norm()
    layer = peers.BlockByBlock(p.conv)
    ms = p.time({"ours": p.layer, "peer": lambda: layer(p.x, p.edge_index, peers.e3nn_blocks(p.rep, p.psi))}, 2)
    yield Row(
        "Layer with the gradient to `edge_psi`", f"{BLOCKS}, with `D_from_matrix`", ms["ours"], ms["peer"], 1 / 15
    )


def loss() -> Iterator[Row]:
    p, ours = Problem(STANDARD, random_pairs(20_000, 160_000)), FrustrationLoss(STANDARD)
    blocks = peers.dense_blocks(p.rep, p.psi)
    calls = {
        "peer": lambda: peers.gather_and_subtract(p.rep, p.x, p.edge_index, blocks),
        "ours": lambda: ours(p.x, p.edge_index, p.psi),
    }
    p.check(*calls.values())
    ms = p.time(calls, 5)
    yield Row("`FrustrationLoss`", "gather and subtract", ms["ours"], ms["peer"], 1 / 10)


def others() -> Iterator[Row]:
    cases = [
        *(
            (f"`{irreps}`", irreps, random_pairs(5000, 40_000), 1 / 5)
            for irreps in (
                "40x1o",
                "16x0e+8x1o+8x1e+4x2e+4x3o",
                "SO2:24x0+24x1+24x2",
                "O5:20xtrivial+20xstandard",
            )
        ),
        ("`C8:16xregular`", "C8:16xregular", random_pairs(5000, 40_000), 1 / 4),
        ("4 edges per node", STANDARD, random_pairs(5000, 10_000), 1 / 3),
        *(
            (f"`{irreps}`", irreps, random_pairs(5000, 40_000), 1)
            for irreps in ("1x1o", "5x0e+3x1o+7x2e", "8x0e+8x2e+8x4e")
        ),
        ("float64", STANDARD, random_pairs(5000, 40_000), 1),
        ("power-law degrees", STANDARD, random_pairs(5000, 40_000, 6), 1),
        ("32 graphs of 12 views", STANDARD, view_pairs(), 1 / 3.5),
        ("one graph of 100 nodes", STANDARD, random_pairs(100, 800), 1 / 2),
        ("one graph of 60 nodes", STANDARD, random_pairs(60, 480), 1 / 2),
    ]
    for name, irreps, pairs, target in cases:
        p = Problem(irreps, pairs, torch.float64 if name == "float64" else torch.float32)
        calls = {"ours": p.layer, "peer": p.block_by_block()}
        p.check(p.plain_layer, *calls.values())
        ms = p.time(calls, 7 if p.nodes > 1000 else 41)
        yield Row(f"Layer, {name}", BLOCKS, ms["ours"], ms["peer"], target)


def small() -> Iterator[Row]:
    """For each type, the worst of three sizes."""
    for irreps in SMALL_TYPES:
        rows = []
        for nodes, pairs in ((20, 60), (45, 180), (100, 800)):
            p = Problem(irreps, random_pairs(nodes, pairs))
            calls = {"ours": p.layer, "peer": p.block_by_block()}
            p.check(p.plain_layer, *calls.values())
            ms = p.time(calls, 101)
            rows.append(Row(f"Layer, 20 to 100 nodes, `{irreps}`", BLOCKS, ms["ours"], ms["peer"], 1 / 2))
        yield max(rows, key=lambda row: row.ours_ms / row.peer_ms)


def wigner() -> Iterator[Row]:
    g = get_group("SO3").sample(50_000)
    for degree in (2, 4):
        calls = {
            "ours": wigner_d,
            "`D_from_matrix`": lambda n, g: o3.Irrep(n, 1).D_from_matrix(g),
            "Euler angles and J": peers.closed_form_wigner,
        }
        assert all((call(degree, g) - wigner_d(degree, g)).abs().mean() < 1e-5 for call in calls.values())
        seconds = interleaved({name: lambda f=f, n=degree: f(n, g) for name, f in calls.items()}, 3, 0)
        for peer, target in zip(list(calls)[1:], (1 / 50, 1), strict=True):
            yield Row(f"`wigner_d`, degree {degree}, forward", peer, 1e3 * seconds["ours"], 1e3 * seconds[peer], target)


def scaling() -> Iterator[Row]:
    small, large = (Problem(STANDARD, random_pairs(20_000 * k, 160_000 * k)) for k in (1, 10))
    head = large.edge_index[1] < 1000  # The plain path would not fit the whole graph in memory.
    plain = copy.copy(large)
    plain.edge_index, plain.psi = large.edge_index[:, head], large.psi[head]
    with torch.no_grad():
        torch.testing.assert_close(large.layer()[:1000], plain.plain_layer()[:1000], atol=1e-4, rtol=1e-4)
    seconds = interleaved(
        {"large": lambda: large.layer().backward(large.grad), "small": lambda: small.layer().backward(small.grad)}, 5, 1
    )
    yield Row("Layer, ten times the graph", "the standard graph", 1e3 * seconds["large"], 1e3 * seconds["small"], 12)


def new_process() -> None:
    """Print the first call's seconds on the standard graph, then the peak memory above the inputs on ten times that."""

    def status(field: str) -> float:
        return (
            next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line)
            * 1024
            / 1e9
        )

    p = Problem(STANDARD, random_pairs(20_000, 160_000))
    start = time.perf_counter()
    p.layer().backward(p.grad)
    seconds, p = time.perf_counter() - start, Problem(STANDARD, random_pairs(200_000, 1_600_000))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS")
    p.layer().backward(p.grad)
    print(
        json.dumps({"first_call_seconds": round(seconds, 2), "ten_times_extra_gb": round(status("VmHWM") - before, 2)})
    )


def table(rows: list[Row]) -> str:
    def ratio(value: float, faster: bool) -> str:
        return f"{1 / value:.1f}× faster" if faster else f"{value:.2f}× its time"

    lines = ["| What | Against | Ours, ms | Peer, ms | Result |", "|---|---|---|---|---|"]
    for what, peer, ours, theirs, target in rows:
        faster = "SAGE" not in peer and target <= 1
        digits = 1 if ours > 2 else 2
        lines.append(f"| {what} | {peer} | {ours:.{digits}f} | {theirs:.{digits}f} | {ratio(ours / theirs, faster)} |")
    return "\n".join(lines)


def write_docs(rows: list[Row], extra: dict[str, float]) -> None:
    page = RESULTS.parents[1] / "docs" / "speed.md"
    head, marker, _ = page.read_text().partition("<!-- Written by benchmarks/speed.py -->\n")
    notes = (
        f"The first call in a new process takes {extra['first_call_seconds']} s, compiling included. Ten times the "
        f"standard graph\nneeds {extra['ten_times_extra_gb']} GB above its inputs."
    )
    page.write_text(f"{head}{marker}\n{table(rows)}\n\n{notes}\n\n![Each peer's time divided by ours](speed.png)\n")

    figure = Figure(figsize=(9, 8), layout="constrained")
    axes, shown = figure.subplots(), [row for row in reversed(rows) if row.peer != "the standard graph"]
    labels = [f"{row.what}  vs  {row.peer}".replace("`", "") for row in shown]
    axes.bar_label(axes.barh(labels, [row.peer_ms / row.ours_ms for row in shown], log=True), fmt="%.1f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="peer's time / ours (right of the line, we are faster)", xlim=(0.5, None))
    axes.tick_params("y", labelsize=8)
    figure.savefig(page.with_suffix(".png"), dpi=100)


CASES = {
    case.__name__: case for case in (standard, transport, potential_gradient, loss, others, small, wigner, scaling)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} or new_process")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    if args.cases == ["new_process"]:
        new_process()
        return
    rows = [row for name in args.cases or CASES for row in CASES[name]()]
    print(table(rows))
    for row in rows:
        if row.ours_ms / row.peer_ms > row.target:
            print(f"{row.what} should take at most {row.target:.2f} of the time of {row.peer}.")
    if not args.cases:
        extra = json.loads(
            subprocess.run(
                [sys.executable, "-m", "benchmarks.speed", "new_process"], capture_output=True, check=True
            ).stdout
        )
        save("speed", {**extra, "rows": [row._asdict() for row in rows]})
        write_docs(rows, extra)


if __name__ == "__main__":
    main()
