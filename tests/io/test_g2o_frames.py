"""Information matrices that give no weight, and the frame in which `torsor sync --out` writes its poses."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from torsor_pyg import cli
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_g2o, write_g2o
from torsor_pyg.sync import synchronize

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("default:Skipped")]
TAGS = {2: "SE2", 3: "SE3:QUAT"}
TRIANGLES = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]


def join(values):
    return " ".join(map(str, np.ravel(values)))


def upper(matrix):
    return join(np.asarray(matrix)[np.triu_indices(len(matrix))])


def square_loop(folder, *information):
    """A noiseless loop of four quarter turns."""
    lines = [f"EDGE_SE3:QUAT {i} {(i + 1) % 4} 1 0 0 0 0 1 1 {upper(matrix)}\n" for i, matrix in enumerate(information)]
    (folder / "a.g2o").write_text("".join(lines))
    return folder / "a.g2o"


@pytest.mark.parametrize(("block", "part"), [(slice(3, 6), "rotation"), (slice(3), "translation")])
@pytest.mark.parametrize("singular", [np.diag([0, 0, 400]), np.diag([4, 4, -1e-9]), np.outer([1, 2, 3], [1, 2, 3])])
def test_a_singular_block_is_refused_with_its_line(tmp_path, block, part, singular):
    matrix = np.eye(6)
    matrix[block, block] = singular
    path = square_loop(tmp_path, np.eye(6), np.eye(6), matrix, matrix)
    with pytest.raises(ValueError, match=f"line 3 has a singular information matrix.* {part}"):
        read_g2o(path, poses=True, weights=True)
    assert read_g2o(path, poses=True, weights=False).num_edges == 8
    if part == "translation":
        assert read_g2o(path, weights=True).edge_weight.tolist() == [0.5] * 8


def test_a_nearly_singular_block_still_counts(tmp_path):
    path = square_loop(tmp_path, *[np.diag([1, 1, 1, 1e-9, 1e-9, 400])] * 2, np.eye(6), np.eye(6))
    assert synchronize(read_g2o(path, weights=True)).residuals.max() < 1e-6


def test_zero_weights_come_back_with_a_warning_unless_nothing_is_left(tmp_path):
    data = read_g2o(square_loop(tmp_path, *[np.eye(6)] * 4), poses=True)
    data.edge_weight = torch.tensor([1.0, 0, 2, 3]).repeat(2)
    data.edge_translation_weight = torch.zeros(8)
    write_g2o(tmp_path / "b.g2o", data)
    with pytest.warns(UserWarning, match="information matrix that is zero") as caught:
        again = read_g2o(tmp_path / "b.g2o", poses=True, weights=True)
    assert "line 2" in str(caught[0].message)
    torch.testing.assert_close(again.edge_weight, data.edge_weight)
    torch.testing.assert_close(again.edge_translation_weight, data.edge_translation_weight)
    with pytest.raises(ValueError, match="every information matrix, from line 1"):
        read_g2o(square_loop(tmp_path, *[np.zeros((6, 6))] * 4), weights=True)


class World:
    """Two noiseless triangles of poses, far from the origin."""

    def __init__(self, dim, folder, capsys):
        self.dim = dim
        self.folder = folder
        self.capsys = capsys
        self.truth = get_group(f"SE{dim}").sample(6).numpy()
        self.truth[:, :dim, dim] += 100
        self.identity = np.eye(dim + 1)

    def numbers(self, pose):
        turn = math.atan2(pose[1, 0], pose[0, 0]) if self.dim == 2 else Rotation.from_matrix(pose[:3, :3]).as_quat()
        return f"{join(pose[:-1, -1])} {join(turn)}"

    def vertices(self, *right):
        """A line for each vertex. Only the given ones are where they belong."""
        poses = [self.truth[i] if i in right else self.identity for i in range(6)]
        return [f"VERTEX_{TAGS[self.dim]} {i} {self.numbers(pose)}" for i, pose in enumerate(poses)]

    def solve(self, *lines):
        """The poses that the command writes. It must keep every line but those of vertices that are free to move."""
        edges = [
            f"EDGE_{TAGS[self.dim]} {i} {j} {self.numbers(np.linalg.inv(self.truth[i]) @ self.truth[j])}"
            for i, j in TRIANGLES
        ]
        (self.folder / "in.g2o").write_text("\n".join([*lines, *edges]))
        assert cli.main(["sync", str(self.folder / "in.g2o"), "--out", str(self.folder / "out.g2o")]) == 0
        self.warnings = self.capsys.readouterr().err
        self.written = (self.folder / "out.g2o").read_text().splitlines()
        assert self.written[6:] == [line for line in [*lines, *edges] if not line.startswith("VERTEX_SE")]
        (self.folder / "poses.g2o").write_text("\n".join(self.written[:6]))
        return read_g2o(self.folder / "poses.g2o", poses=True).basis.numpy()

    def assert_solves(self, *lines):
        np.testing.assert_allclose(self.solve(*lines), self.truth, atol=1e-5)


@pytest.fixture(params=[2, 3])
def world(request, tmp_path, capsys):
    return World(request.param, tmp_path, capsys)


def test_each_component_is_anchored_at_its_fix_vertex_or_else_its_first(world):
    world.assert_solves(*world.vertices(2, 4, 5), "FIX 2", "FIX 4 5  # surveyed")
    assert not world.warnings
    world.assert_solves(*world.vertices(1, 3), "FIX 1")


def test_fix_vertices_that_disagree_keep_their_lines_with_a_warning(world):
    vertices = world.vertices(1, 3)
    poses = world.solve(*vertices, "FIX 1 2")
    assert world.written[1:3] == vertices[1:3]
    np.testing.assert_allclose(poses[0], world.truth[0], atol=1e-9)
    assert "cannot all be honoured" in world.warnings
    assert "put them: 2." in world.warnings


@pytest.mark.parametrize("has_vertices", [True, False])
def test_poses_are_in_the_frame_of_their_priors(world, has_vertices):
    vertices = world.vertices() if has_vertices else []
    if world.dim == 2:
        whole = [f"EDGE_PRIOR_SE2 1 {world.numbers(world.truth[1])} {upper(np.eye(3))}"]
        position = "EDGE_PRIOR_SE2_XY {} {} 1 0 1"
    else:
        offset = get_group("SE3").sample(1)[0].numpy()
        whole = [
            f"PARAMS_SE3OFFSET 7 {world.numbers(offset)}",
            f"EDGE_SE3_PRIOR 1 7 {world.numbers(world.truth[1] @ offset)} {upper(np.eye(6))}",
        ]
        position = "EDGE_SE3_XYZ_PRIOR {} 7 {} 1 0 0 1 0 1"
    world.assert_solves(*vertices, *whole, *(position.format(i, join(world.truth[i, :-1, -1])) for i in (3, 4, 5)))


def test_what_a_prior_leaves_open_comes_from_the_vertex_lines(world):
    shifted = world.truth[4].copy()
    shifted[:-1, :-1] = np.eye(world.dim)
    position_alone = upper(np.diag([1] * world.dim + [0] * (2 * world.dim - 3)))
    prior = "EDGE_PRIOR_SE2 4" if world.dim == 2 else "EDGE_SE3_PRIOR 4 0"
    world.assert_solves(*world.vertices(0, 3), f"{prior} {world.numbers(shifted)} {position_alone}")


def test_poses_stay_in_the_frame_of_landmarks_or_say_that_they_cannot(world):
    landmark = "VERTEX_XY 9 101 102" if world.dim == 2 else "VERTEX_TRACKXYZ 9 101 102 103"
    world.assert_solves(*world.vertices(0, 3), landmark)
    assert "another frame" not in world.warnings
    world.solve(*world.vertices(0)[:3], landmark)
    assert "component of vertex 3" in world.warnings


def test_a_file_with_nothing_absolute_starts_at_the_origin(world):
    np.testing.assert_allclose(world.solve(*world.vertices(*range(6)))[[0, 3]], [world.identity] * 2, atol=1e-9)


def test_an_edge_without_weight_does_not_tie_fix_vertices_together(tmp_path, capsys):
    poses = get_group("SE2").sample(4)
    edge_index = torch.tensor([[0, 1, 2], [1, 2, 3]])
    edge_psi = poses[:3].inverse() @ poses[1:]
    data = Data(edge_index=edge_index, edge_psi=edge_psi, group="SE2", num_nodes=4)
    data.edge_weight = data.edge_translation_weight = torch.tensor([1.0, 0, 1])
    write_g2o(tmp_path / "in.g2o", data, poses)
    with (tmp_path / "in.g2o").open("a") as file:
        file.write("FIX 0 3\n")
    assert cli.main(["sync", str(tmp_path / "in.g2o"), "--weights", "--out", str(tmp_path / "out.g2o")]) == 0
    assert "honoured" not in capsys.readouterr().err
    torch.testing.assert_close(read_g2o(tmp_path / "out.g2o", poses=True).basis, poses)
