"""Body parts on the edges of human meshes, as MeshCNN's human_seg has them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.surfaces.unet.problem import Recipe, percent
from benchmarks.surfaces.unet.surfaces import Surfaces
from torsor_pyg.io import read_mesh
from torsor_pyg.models import TorsorUNet

PLAIN = Recipe(noise=0.1)
IDEAS = {
    "plain": PLAIN,
    "radial": replace(PLAIN, radial=True),
    "more_stretch": replace(PLAIN, noise=0.2),
    "faster_rate": replace(PLAIN, lr=0.02),
    "wider": replace(PLAIN, width=1.5, heads=4),
}


class Bodies(Surfaces):
    classes = 8
    ideas = IDEAS

    def read(self, root: Path, tuning: bool) -> tuple[list[Data], list[Data]]:
        """Validation is the 41 Adobe characters. The others show few people in many poses, and so are near copies."""
        root = root / "human_seg"
        training = sorted((root / "train").glob("*.obj"))
        held = sorted((root / "test").glob("*.obj"))
        if not training or not held:
            raise SystemExit(f"{root} must hold train/*.obj and test/*.obj.")
        if tuning:
            held = [path for path in training if path.name.startswith("adobe")]
            training = [path for path in training if path not in held]
        return [read_body(root, path) for path in training], [read_body(root, path) for path in held]

    def graph(self, example: Data, noise: float) -> Data:
        data = Data(pos=example.pos.float() @ self.distortion(noise), face=example.face)
        data.label_index = example.label_index
        data.y = example.y
        data.soft = example.soft
        return self.with_frames(data)

    def logits(self, model: TorsorUNet, data: Data) -> Tensor:
        return model(data)[data.label_index].mean(0)

    def score(self, guesses: list[Tensor], graphs: list[Data]) -> dict[str, float]:
        """A soft label accepts each class that has a share of the edge."""
        guess = torch.cat(guesses)
        hard = torch.cat([data.y for data in graphs])
        soft = torch.cat([data.soft for data in graphs])
        return {"hard": percent(guess == hard), "soft": percent(soft.gather(1, guess[:, None]))}


def read_body(root: Path, path: Path) -> Data:
    """A mesh with its labelled edges, in the order in which the faces first name them."""
    mesh = read_mesh(path)
    sides = np.sort(mesh.face.T.numpy()[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    first = np.sort(np.unique(sides, axis=0, return_index=True)[1])
    mesh.label_index = torch.from_numpy(sides[first].T.copy())
    mesh.y = torch.from_numpy(np.loadtxt(root / "seg" / f"{path.stem}.eseg").astype(int)) - 1
    mesh.soft = torch.from_numpy(np.loadtxt(root / "sseg" / f"{path.stem}.seseg") > 0)
    if not len(first) == len(mesh.y) == len(mesh.soft):
        raise ValueError(f"{path} has {len(first)} edges, but {len(mesh.y)} and {len(mesh.soft)} labels.")
    return mesh
