"""What the three problems share: the arms, the settings that are tuned, and random frames."""

import io
import lzma
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.models import TorsorUNet
from torsor_pyg.transforms import Coarsen, RandomGauge

# All are equally wide. `scalars` has no channel that turns, and `identity` has the network of `transport` with ψ = I.
ARMS = ("transport", "scalars", "identity")


@dataclass(frozen=True)
class Recipe:
    """How a network is built and trained. Its shape defaults to that of `TorsorUNet`.

    Attributes:
        width: A factor on the number of channels.
        noise: How much a training example is distorted, as each problem defines it.
        radial: Give each point its distance from the centroid, and how far its normal points away from that.
    """

    width: float = 1.0
    levels: int = 3
    blocks: int = 1
    heads: int = 2
    dropout: float = 0.0
    lr: float = 0.01
    batch_size: int = 2
    neighbors: int = 10
    noise: float = 0.0
    radial: bool = False


class Problem(ABC):
    """Labels on the nodes or edges of graphs.

    Attributes:
        group: The group of the frames.
        ideas: The recipes that are compared on the validation split.
    """

    group: ClassVar[str]
    classes: ClassVar[int]
    ideas: ClassVar[Mapping[str, Recipe]]

    def __init__(self, arm: str, recipe: Recipe) -> None:
        self.arm = arm
        self.recipe = recipe

    @abstractmethod
    def read(self, root: Path, tuning: bool) -> tuple[list[Data], list[Data]]:
        """The examples to train on, and those to score. While tuning, both come from the training split."""

    @abstractmethod
    def graph(self, example: Data, noise: float) -> Data:
        """A randomly rotated copy, with ``x``, ``x_irreps``, ``y`` and a potential."""

    @abstractmethod
    def score(self, guesses: list[Tensor], graphs: list[Data]) -> dict[str, float]:
        """In percent."""

    def logits(self, model: TorsorUNet, data: Data) -> Tensor:
        return model(data)

    def prepare(self, example: Data, training: bool) -> Data:
        data = RandomGauge()(self.graph(example, self.recipe.noise if training else 0))
        if self.arm == "identity":
            data.edge_psi = get_group(self.group).identity(data.num_edges)
        return Coarsen(self.recipe.levels)(data) if self.recipe.levels else data

    def model(self, example: Data) -> TorsorUNet:
        recipe = self.recipe
        data = self.graph(example, 0)
        scalars = round(48 * recipe.width)
        vectors = round(16 * recipe.width)
        total = scalars + vectors * get_group(self.group).dim
        return TorsorUNet(
            data.x_irreps,
            f"{self.group}:{self.classes}x0",
            hidden=f"{self.group}:{total}x0" if self.arm == "scalars" else f"{self.group}:{scalars}x0+{vectors}x1",
            levels=recipe.levels,
            blocks=recipe.blocks,
            heads=recipe.heads,
            edge_dim=data.num_edge_features or None,
            dropout=recipe.dropout,
        )


def read_pack(file: Path) -> Mapping[str, np.ndarray]:
    return np.load(io.BytesIO(lzma.decompress(file.read_bytes())))


def percent(right: Tensor) -> float:
    return round(100 * float(right.float().mean()), 2)
