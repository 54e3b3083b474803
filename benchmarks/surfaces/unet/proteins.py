"""The residues of a protein, from its backbone."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

from benchmarks.surfaces.unet.problem import Problem, Recipe, percent, read_pack
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import frames_from_atoms, to_local
from torsor_pyg.transforms import KNNGraph

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
BONDED = 4.5  # Consecutive Cα atoms are nearer than this, in ångströms.
OFFSETS = 4
PLAIN = Recipe(levels=0, blocks=3, neighbors=16, lr=0.02, noise=0.02)
IDEAS = {
    "plain": PLAIN,
    "one_level": replace(PLAIN, levels=1, blocks=1),
    "twelve_neighbors": replace(PLAIN, neighbors=12),
    "slower_rate": replace(PLAIN, lr=0.01),
    "wider": replace(PLAIN, width=1.5, heads=4),
}


class Proteins(Problem):
    """Every arm reads the nearby atoms, and each edge's whole relative pose, as numbers in the residue's own frame.

    The arms with vectors also get the residue's axes, which is how they learn what a randomly gauged frame means.
    """

    group = "SO3"
    classes = len(RESIDUES)
    ideas = IDEAS

    def read(self, root: Path, tuning: bool) -> tuple[list[Data], list[Data]]:
        """Validation is every tenth training chain."""
        chains = read_chains(root / "proteins" / "proteins-train.npz.xz")
        if tuning:
            return [chain for place, chain in enumerate(chains) if place % 10], chains[::10]
        return chains, read_chains(root / "proteins" / "proteins-ts50.npz.xz")

    def graph(self, example: Data, noise: float) -> Data:
        atoms = example.atoms @ get_group("SO3").sample(1)[0] + noise * torch.randn_like(example.atoms)
        nitrogen, alpha, carbon, _ = atoms.unbind(1)
        basis = frames_from_atoms(nitrogen, alpha, carbon)
        data = KNNGraph(self.recipe.neighbors)(Data(pos=alpha, basis=basis, y=example.y, group="SO3"))
        data.edge_attr = relative_poses(atoms, data)
        data.x = nearby_atoms(atoms, basis)
        data.x_irreps = f"SO3:{data.x.size(1)}x0"
        if self.arm != "scalars":
            data.x = torch.cat([data.x, 3**0.5 * torch.eye(3).flatten().expand(len(alpha), 9)], 1)
            data.x_irreps += "+3x1"
        return data

    def score(self, guesses: list[Tensor], graphs: list[Data]) -> dict[str, float]:
        recoveries = [percent(guess == data.y) for guess, data in zip(guesses, graphs, strict=True)]
        return {"median_recovery": round(float(torch.tensor(recoveries).quantile(0.5)), 2)}


def read_chains(file: Path) -> list[Data]:
    """Each residue's N, Cα, C and O, in ångströms."""
    pack = read_pack(file)
    sequences = pack["sequences"][0].decode().split()
    atoms = torch.tensor(pack["deltas"].T.cumsum(0) / 100).float().view(-1, 4, 3)
    return [
        Data(atoms=chain - chain.mean((0, 1)), y=torch.tensor([RESIDUES.index(letter) for letter in sequence]))
        for chain, sequence in zip(atoms.split(list(map(len, sequences))), sequences, strict=True)
    ]


def nearby_atoms(atoms: Tensor, basis: Tensor) -> Tensor:
    """The atoms of each residue, and of the two that it is bonded to."""
    alpha = atoms[:, 1:2]
    parts = []
    for shift in (-1, 0, 1):
        offsets = atoms.roll(shift, 0) - alpha
        is_bonded = offsets[:, 1:2].norm(dim=2, keepdim=True) < BONDED
        parts.append(to_local(offsets * is_bonded, basis).flatten(1))
    return torch.cat(parts, 1) / 2


def relative_poses(atoms: Tensor, data: Data) -> Tensor:
    """The source's atoms and axes in the target's frame, and their distance in space and along the chain."""
    source, target = data.edge_index
    offsets = to_local(atoms[source] - data.pos[target, None], data.basis[target])
    distance = offsets[:, 1].norm(dim=1, keepdim=True)
    shells = (distance - torch.linspace(4, 14, 11)).square().neg().exp()
    along_chain = F.one_hot((source - target).clamp(-OFFSETS, OFFSETS) + OFFSETS, 2 * OFFSETS + 1)
    parts = [offsets.flatten(1) / 4, 2 * offsets[:, 1] / distance, 2 * data.edge_psi.flatten(1), 2 * shells]
    return torch.cat([*parts, 2 * along_chain], 1)
