"""Filling the holes in a tangent field on unseen shapes: `python -m benchmarks.surfaces.heat.field DATA WORK`.

The shapes are the bodies. A field is the tangent part of four random plane waves in space, about as long as a body is
tall. Five balls about random vertices each hide a tenth of the area. The error is the root mean square in the holes, by
area, as a percentage of the field's. Harmonic filling minimises the connection Laplacian's energy, exactly.
Harmonic filling in space does that for each of the arrows' three coordinates, and keeps the tangent part.

The control has the identity in place of every transport: it spreads each of a vector's two numbers as a scalar.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.budget import train_for
from benchmarks.ledger import Ledger
from benchmarks.surfaces.heat.folders import lay_out
from benchmarks.surfaces.heat.segmentation import LEDGER, run_folder
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_mesh
from torsor_pyg.models import HeatNet
from torsor_pyg.potentials import connection_laplacian, to_local, to_world
from torsor_pyg.train._muon import Muon
from torsor_pyg.transforms import PrepareSurface, RandomGauge

KIND = "SO2:1x0+1x1"
MODES = 96
EVERY = 6  # Training takes every sixth body. The fields are new at every step.
FIELDS = 10  # On each held-out body.


def prepared(path: Path, cache: Path) -> Data:
    file = cache / f"{path.stem}.pt"
    if not file.exists():
        cache.mkdir(exist_ok=True)
        torch.save(RandomGauge()(PrepareSurface(KIND, modes=MODES)(read_mesh(path))).to_dict(), file)
    return Data.from_dict(torch.load(file))


def with_field(surface: Data) -> Data:
    """A copy whose ``x`` is a mask of what is known, and the field there. ``y`` is all of the field."""
    data = Data.from_dict(surface.to_dict())
    share = data.area / data.area.sum()
    pos = data.pos - share @ data.pos
    pos = pos / (share @ pos.square().sum(1)).sqrt()
    waves = (pos @ torch.randn(3, 4) + 2 * torch.pi * torch.rand(4)).sin() @ torch.randn(4, 3) / 2

    order = torch.cdist(pos[share.multinomial(5)], pos).argsort(1)
    data.hole = torch.zeros(len(pos), dtype=torch.bool)
    data.hole[order[share[order].cumsum(1) < 0.1]] = True
    data.y = to_local(waves, data.basis)
    data.x = torch.cat([torch.ones(len(pos), 1), data.y], 1) * ~data.hole[:, None]
    return data.update({"x_irreps": KIND, "y_irreps": "SO2:1x1"})


def without_transport(data: Data) -> Data:
    """With ψ = I, the modes of vectors are those of scalars in each component, and all frames lie alike in space."""
    data = Data.from_dict(data.to_dict())
    half = MODES // 2
    scalars = data.modes[:, :MODES]
    values = data.laplacian["eigenvalues"][:, :MODES]
    fade = ((1 - values[0, :half] / values[0, half]) / 0.1).clamp(0, 1).sqrt()
    vectors = (scalars[:, :half] * fade)[:, :, None, None] * torch.eye(2)
    data.modes = torch.cat([scalars, vectors.flatten(1)], 1)
    data.laplacian = data.laplacian | {"eigenvalues": torch.cat([values, values[:, :half].repeat_interleave(2, 1)], 1)}
    data.world_axes = torch.eye(3, 2).flatten().expand(len(scalars), 6)
    return data


def harmonic(data: Data) -> Tensor:
    source, target = edge_index = data.laplacian["edge_index"]
    psi = get_group("SO2").project(data.basis[source].mT @ data.basis[target])
    graph = Data(edge_index=edge_index, edge_psi=psi, edge_weight=data.laplacian["edge_weight"], num_nodes=len(data.y))
    return _fill(connection_laplacian(graph, "SO2:1x1"), data.x[:, 1:].flatten(), data.hole.repeat_interleave(2)).view(
        -1, 2
    )


def harmonic_in_space(data: Data) -> Tensor:
    links = torch.sparse_coo_tensor(data.laplacian["edge_index"], data.laplacian["edge_weight"], check_invariants=True)
    laplacian = data.laplacian["diagonal"].diag().to_sparse() - links
    return to_local(_fill(laplacian, to_world(data.x[:, 1:], data.basis), data.hole), data.basis)


def _fill(laplacian: Tensor, known: Tensor, hole: Tensor) -> Tensor:
    entries = laplacian.coalesce()
    rows = sparse.csr_array((entries.values().double().numpy(), tuple(entries.indices().numpy())))[hole.numpy()]
    field = known.double().numpy()
    field[hole.numpy()] = spsolve(rows[:, hole.numpy()], -(rows @ field))
    return torch.from_numpy(field).float()


def squared_error(guess: Tensor, data: Data) -> Tensor:
    weight = data.area * data.hole
    return weight @ (guess - data.y).square().sum(1) / weight.sum()


def error(guesses: list[Tensor], cases: list[Data]) -> float:
    missed = sum(map(squared_error, guesses, cases))
    return round(100 * float(np.sqrt(float(missed / sum(squared_error(0 * data.y, data) for data in cases)))), 2)


def run(entry: dict[str, Any], data: Path, work: Path) -> dict[str, Any]:
    root = lay_out("bodies", data, work)
    paths = sorted((root / "train").iterdir())[::EVERY]
    held_paths = sorted((root / "test").iterdir())
    if entry["split"] == "validation":
        held_paths = [path for path in paths if path.name.startswith("adobe")]
        paths = [path for path in paths if path not in held_paths]
    training, held = ([prepared(path, work / "fields") for path in some] for some in (paths, held_paths))
    seen = without_transport if entry["arm"] == "identity" else lambda surface: surface

    torch.manual_seed(entry["seed"])
    model = HeatNet(KIND, "SO2:1x1")

    def loss_of(step: int) -> Tensor:
        torch.manual_seed(1_000_000 * entry["seed"] + step)
        case = with_field(training[int(torch.randint(len(training), ()))])
        case = seen(RandomGauge()(case)) if entry["arm"] == "identity" else case
        return squared_error(model(case), case).sqrt()

    file = run_folder(work, entry).with_suffix(f".{entry['core_minutes']}.pt")
    steps = train_for(60 * entry["core_minutes"], model, Muon(model, 0.01), loss_of, file)
    torch.manual_seed(0)
    cases = [RandomGauge()(with_field(surface)) for surface in held for _ in range(FIELDS)]
    with torch.no_grad():
        guesses = [model(seen(case)) for case in cases]
    peers = {fill.__name__: error(list(map(fill, cases)), cases) for fill in (harmonic, harmonic_in_space)}
    return {"steps": steps, "scores": {"error": error(guesses, cases), **peers}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("work", type=Path)
    add("--arms", nargs="+", choices=["transport", "identity"], default=["transport", "identity"])
    add("--split", choices=["validation", "test"], default="test")
    add("--core-minutes", type=float, default=5.0)
    add("--seeds", type=int, nargs="+", default=[0])
    add("--results", type=Path, default=LEDGER)
    options = parser.parse_args()
    torch.set_num_threads(1)

    ledger = Ledger(options.results)
    for seed in options.seeds:
        for arm in options.arms:
            entry = {"problem": "field", "arm": arm, "split": options.split, "seed": seed}
            entry["core_minutes"] = options.core_minutes
            if not ledger.rows(**entry):
                ledger.add(entry | run(entry, options.data, options.work))
    ledger.print_tables("{problem} ({split}), {core_minutes:g} core-minutes")


if __name__ == "__main__":
    main()
