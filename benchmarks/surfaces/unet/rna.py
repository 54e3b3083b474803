"""The nucleotide under each point of an RNA's surface, from 2,048 points with normals."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.surfaces.unet.problem import Recipe, percent, read_pack
from benchmarks.surfaces.unet.surfaces import Surfaces

PLAIN = Recipe(batch_size=1, neighbors=6, levels=4, radial=True)
IDEAS = {
    "plain": PLAIN,
    "no_radial": replace(PLAIN, radial=False),
    "ten_neighbors": replace(PLAIN, neighbors=10, levels=3),
    "faster_rate": replace(PLAIN, lr=0.015),
    "wider": replace(PLAIN, width=1.5, heads=4),
}


class RNA(Surfaces):
    classes = 260
    ideas = IDEAS

    def read(self, root: Path, tuning: bool) -> tuple[list[Data], list[Data]]:
        """Validation is every eighth training surface, since the test split is a random one too."""
        pack = read_pack(root / "rna.npz.xz")
        sizes = pack["sizes"].tolist()
        positions = torch.tensor(pack["pos"].T).float().split(sizes)
        normals = torch.tensor(pack["normal"].T).float().split(sizes)
        labels = torch.tensor(pack["label"]).long().split(sizes)
        splits = {"train": [], "test": []}
        for name, pos, normal, y in zip(pack["names"], positions, normals, labels, strict=True):
            splits[name.split("/")[0]].append(Data(pos=pos, normal=normal, y=y))
        if tuning:
            return [data for place, data in enumerate(splits["train"]) if place % 8], splits["train"][::8]
        return splits["train"], splits["test"]

    def graph(self, example: Data, noise: float) -> Data:
        distortion = self.distortion(noise)
        normal = example.normal @ distortion.inverse().T
        return self.with_frames(Data(pos=example.pos @ distortion, normal=normal, y=example.y))

    def score(self, guesses: list[Tensor], graphs: list[Data]) -> dict[str, float]:
        return {"accuracy": percent(torch.cat(guesses) == torch.cat([data.y for data in graphs]))}
