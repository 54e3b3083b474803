"""The bodies' runs on other meshes of the test bodies: `python -m benchmarks.surfaces.heat.remeshing WORK RUN...`.

Each labelled edge gets the mean logits of its two ends. On a remeshed body, an end has the nearest vertex's. Remeshing
is Botsch and Kobbelt's, at 0.55 of the mean edge, and needs gpytoolbox.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import gpytoolbox
import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree
from torch_geometric.data import Data

from benchmarks.common import save
from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint
from torsor_pyg.transforms import PrepareSurface, RandomGauge


def variants(pos: np.ndarray, face: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each other mesh's name, points and faces, and its vertex for each of the first mesh's."""
    same = np.arange(len(pos))
    yield "original", pos, face, same
    yield "subdivided", *trimesh.remesh.subdivide(pos, face), same
    length = 0.55 * trimesh.Trimesh(pos, face, process=False).edges_unique_length.mean()
    points, faces = gpytoolbox.remesh_botsch(pos, face.astype(np.int32), h=length)
    yield "remeshed", points, faces, KDTree(points).query(pos)[1]
    order = np.random.permutation(len(pos))
    yield "renumbered", pos[order], np.random.permutation(order.argsort()[face]), order.argsort()
    yield "rescaled", 1000 * pos, face, same
    yield "soup", pos[face.ravel()], np.arange(face.size).reshape(-1, 3), np.unique(face, return_index=True)[1]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    torch.manual_seed(0)
    np.random.seed(0)
    checkpoints = [Checkpoint.load(run) for run in options.runs]
    prepare = PrepareSurface(modes=checkpoints[0].views["modes"])
    bodies = checkpoints[0].test_split(options.work / "bodies", cache_dir=options.work / "cache", log=False)

    guesses = defaultdict(list)
    for body in bodies:
        for name, pos, face, place in variants(body.pos.double().numpy(), body.face.T.contiguous().numpy()):
            turned = torch.tensor(pos).float() @ get_group("SO3").sample(1)[0]
            data = RandomGauge()(prepare(Data(pos=turned, face=torch.tensor(face).long().T)))
            logits = torch.stack([checkpoint.model(data)[place] for checkpoint in checkpoints])
            guesses[name].append(logits[:, body.label_index].sum(1).argmax(2))

    def percent(cases: torch.Tensor) -> list[float]:
        return [round(100 * share, 3) for share in cases.double().mean(1).tolist()]

    truth = torch.cat([body.y for body in bodies])
    found = {name: torch.cat(parts, 1) for name, parts in guesses.items()}
    scores = {
        name: {"accuracy": percent(labels == truth), "changed": percent(labels != found["original"])}
        for name, labels in found.items()
    }
    save("heat_remeshing", {"runs": [run.name for run in options.runs], **scores})


if __name__ == "__main__":
    main()
