"""Trajectories with a known truth, false loop closures as Vertigo makes them, and g2o files of both."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from torsor_pyg.groups import get_group


def motions(shifts, turns):
    """Homogeneous matrices from translations and from angles ``[n, 1]`` or rotation vectors ``[n, 3]``."""
    dim = shifts.shape[1]
    matrices = np.tile(np.eye(dim + 1), (len(shifts), 1, 1))
    matrices[:, :dim, :dim] = Rotation.from_rotvec(turns if dim == 3 else turns * [0, 0, 1]).as_matrix()[:, :dim, :dim]
    matrices[:, :dim, dim] = shifts
    return matrices


def noise(random, count, dim, shift, turn):
    return motions(random.normal(0, shift, (count, dim)), random.normal(0, turn, (count, 2 * dim - 3)))


class Drive:
    """Laps of a wobbly circle, in steps of about 1, with a closure to the lap before at every few poses.

    Attributes:
        ends, psi, information: Each edge's, with the odometry first. The information is g2o's.
        wrong: A mask of the false closures.
    """

    def __init__(self, seed=0, dim=2, lap=60, count=150, every=4, shift=0.02, turn=0.005):
        self.random = np.random.default_rng(seed)
        self.dim = dim
        angles = 2 * math.pi * np.arange(count) / lap
        radii = lap / (2 * math.pi) * (1 + 0.15 * np.sin(3 * angles))
        places = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), np.sin(2 * angles)])
        headings = (angles + math.pi / 2)[:, None] * ([1] if dim == 2 else [0, 0, 1])
        self.truth = motions(places[:, :dim], headings)

        steps = [(i, i + 1) for i in range(count - 1)]
        self.ends = np.array(steps + [(i, i + lap) for i in range(0, count - lap, every)])
        u, v = self.ends.T
        self.psi = np.linalg.inv(self.truth[u]) @ self.truth[v] @ noise(self.random, len(u), dim, shift, turn)
        precisions = [shift**-2] * dim + [((dim - 1) / turn) ** 2] * (2 * dim - 3)
        self.information = np.tile(np.diag(precisions), (len(u), 1, 1))
        self.wrong = np.zeros(len(u), bool)

    def add(self, ends, psi, wrong=True):
        self.ends = np.concatenate([self.ends, ends])
        self.psi = np.concatenate([self.psi, psi])
        self.information = np.concatenate([self.information, self.information[-1:].repeat(len(ends), 0)])
        self.wrong = np.concatenate([self.wrong, np.full(len(ends), wrong)])
        return self

    def spoil(self, count, kind="random", margin=1.5):
        """Leaves out the false closures that happen to be nearly true."""
        ends, psi = false_closures(self.random, len(self.truth), self.dim, count, kind)
        misses = np.linalg.inv(psi) @ np.linalg.inv(self.truth[ends[:, 0]]) @ self.truth[ends[:, 1]]
        is_false = np.linalg.norm(misses[:, :-1, -1], axis=1) > margin
        return self.add(ends[is_false], psi[is_false])

    def keep(self, edges):
        for name in ("ends", "psi", "information", "wrong"):
            setattr(self, name, getattr(self, name)[edges])
        return self

    def rescale(self, factor):
        self.psi[:, :-1, -1] *= factor
        self.truth[:, :-1, -1] *= factor
        self.information[:, : self.dim] /= factor
        self.information[:, :, : self.dim] /= factor
        return self

    def reverse(self, edges):
        """Each information matrix stays as it is, as when a user swaps an edge's ends."""
        self.ends[edges] = self.ends[edges, ::-1]
        self.psi[edges] = np.linalg.inv(self.psi[edges])
        return self

    def write(self, path, ids=None, information=True):
        ids = np.arange(len(self.truth)) if ids is None else ids
        write_edges(path, ids[self.ends], self.psi, self.information if information else None)
        return path

    def data(self):
        """With no weights."""
        psi = torch.from_numpy(self.psi)
        ends = torch.from_numpy(self.ends).T
        edge_psi = torch.cat([psi, get_group(f"SE{self.dim}").inverse(psi)])
        edge_index = torch.cat([ends, ends.flip(0)], 1)
        return Data(edge_index=edge_index, edge_psi=edge_psi, group=f"SE{self.dim}", num_nodes=len(self.truth))


def false_closures(random, num_nodes, dim, count, kind):
    """After Sünderhauf's Vertigo: each claims that two poses coincide, to within 0.3 and 10°.

    A ``"local"`` one spans at most 20 steps. ``"groups"`` have ten consecutive pairs with one measurement.
    """
    size = 10 if kind == "groups" else 1
    count = max(round(count / size), 1)
    last = num_nodes - size - 2
    first = random.integers(0, last, count)
    second = first + random.integers(1, 21, count) if kind == "local" else random.integers(0, last, count)
    u, v = np.sort([first, np.minimum(second, last)], 0)
    starts = np.column_stack([u, np.maximum(v, u + 2)])
    ends = starts.repeat(size, 0) + np.tile(np.arange(size), count)[:, None]
    return ends, noise(random, count, dim, 0.3, math.radians(10)).repeat(size, 0)


def write_edges(path, ends, psi, information):
    if psi.shape[1] == 3:
        tag, turns = "EDGE_SE2", np.arctan2(psi[:, 1, 0], psi[:, 0, 0])
    else:
        tag, turns = "EDGE_SE3:QUAT", Rotation.from_matrix(psi[:, :3, :3]).as_quat()
    columns = [psi[:, :-1, -1], turns]
    if information is not None:
        columns.append(information[:, *np.triu_indices(information.shape[1])])
    rows = zip(ends.tolist(), np.column_stack(columns).tolist(), strict=True)
    path.write_text("".join(f"{tag} {i} {j} {' '.join(f'{x:.9g}' for x in row)}\n" for (i, j), row in rows))


def map_error(poses, truth):
    """The root mean square distance of the positions from the true ones, after the best rigid motion."""
    found, wanted = (np.asarray(matrices)[:, :-1, -1] for matrices in (poses, truth))
    found = found - found.mean(0)
    wanted = wanted - wanted.mean(0)
    left, _, right = np.linalg.svd(found.T @ wanted)
    left[:, -1] *= np.linalg.det(left @ right)
    return float(np.sqrt(((found @ left @ right - wanted) ** 2).sum(1).mean()))
