import hashlib
import math

import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from torch_geometric.data import Data

from torsor_pyg._multiview._depth import back_project, surface_normals
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.groups import FiniteGroup, get_group
from torsor_pyg.nn import AlignedPool
from torsor_pyg.potentials import is_flat, validate
from torsor_pyg.render import camera_rig, render_views, view_graph

RIGS = {"random": 12, "ring": 12, "icosahedron": 12, "dodecahedron": 20, "icosahedral": 60, "rotationnet": 20}
FRONT = torch.eye(3)[None]


def as_data(mesh):
    return Data(pos=torch.tensor(mesh.vertices, dtype=torch.float32), face=torch.tensor(mesh.faces.T))


def tilted_square():
    """The plane z = x / 2."""
    pos = torch.tensor([[-1, -1, -0.5], [1, -1, 0.5], [1, 1, 0.5], [-1, 1, -0.5]])
    return Data(pos=pos, face=torch.tensor([[0, 1, 2], [0, 2, 3]]).T)


@pytest.mark.parametrize("name", RIGS)
def test_rigs_are_distinct_rotations(name, float64):
    rig = camera_rig(name)
    assert rig.shape == (RIGS[name], 3, 3) and get_group("SO3").distance(rig).max() < 1e-12
    assert torch.pdist(rig.flatten(1)).min() > 0.05


def test_the_ring_is_upright_at_30_degrees_and_runs_anticlockwise():
    rig = camera_rig("ring")
    torch.testing.assert_close(-rig[[0, 3], 2], torch.tensor([[0.75**0.5, 0, 0.5], [0, 0.75**0.5, 0.5]]))
    assert rig[:, 0, 2].abs().max() < 1e-6 and (rig[:, 1, 2] < 0).all()


@pytest.mark.parametrize(
    ("name", "neighbours", "cosine"), [("icosahedron", 5, 5**-0.5), ("dodecahedron", 3, 5**0.5 / 3)]
)
def test_polyhedral_rigs_have_their_solids_edges(name, neighbours, cosine):
    rig = camera_rig(name)
    source, target = view_graph(rig, neighbors=neighbours).edge_index
    assert len(source) == 60
    torch.testing.assert_close((rig[source, 2] * rig[target, 2]).sum(1), torch.full((60,), cosine))


def test_the_rigs_and_the_icosahedral_group_keep_their_released_matrices_and_order(float64):
    def digest(matrices):
        return hashlib.sha256((matrices * 1e6).round().numpy().astype("<i8").tobytes()).hexdigest()[:16]

    assert digest(camera_rig("icosahedral")) == "45e32fb1660912bb"
    assert digest(get_group("Ico").elements) == "273830e7d0e23291"
    assert digest(camera_rig("dodecahedron")) == "39be515fc2d26900"


def test_rotationnets_cameras_are_upright_and_in_the_order_of_its_pose_candidates(float64):
    rig = camera_rig("rotationnet")
    phi = (1 + 5**0.5) / 2
    vertices = -(3**0.5) * rig[:, 2]
    expected = [[1, 1, 1], [1, 1, -1], [0, 1 / phi, -phi], [phi, 0, -1 / phi], [-1 / phi, phi, 0]]
    torch.testing.assert_close(vertices[[0, 1, 9, 13, 17]], torch.tensor(expected))
    assert rig[:, 0, 2].abs().max() < 1e-12
    assert (rig[:, 1, 2] < 0).all()

    # Four of the 60 ways in which, according to RotationNet's own table, a rotation renumbers the views.
    candidates = [
        [0, 4, 1, 5, 2, 6, 3, 7, 12, 14, 13, 15, 16, 17, 18, 19, 8, 10, 9, 11],
        [4, 15, 16, 9, 10, 19, 12, 3, 8, 7, 0, 11, 17, 5, 2, 18, 14, 6, 1, 13],
        [18, 11, 6, 15, 12, 1, 8, 17, 2, 9, 10, 5, 19, 7, 0, 16, 3, 13, 14, 4],
        [2, 8, 13, 16, 19, 14, 11, 5, 18, 4, 3, 17, 12, 0, 7, 15, 10, 6, 1, 9],
    ]
    moved = vertices[torch.tensor(candidates)]
    turns = moved.mT @ vertices / 20
    torch.testing.assert_close(vertices @ turns.mT, moved)
    assert len(FiniteGroup("RotationNet", turns).elements) == 60


def test_the_icosahedral_rig_is_a_group(float64):
    rig = camera_rig("icosahedral")
    assert torch.cdist((rig[:, None] @ rig).reshape(-1, 9), rig.flatten(1)).amin(1).max() < 1e-6
    torch.testing.assert_close(rig[0], torch.eye(3))


@pytest.mark.parametrize("views", [1, 2, 30])
@pytest.mark.parametrize("neighbors", [None, 1, 40])
def test_view_graphs_are_valid_flat_and_connected(views, neighbors):
    rig = camera_rig("random", views)
    data = view_graph(rig, neighbors=neighbors)
    validate(data)
    assert is_flat(data) and data.is_undirected() and (neighbors == 1 or data.num_edges == views * (views - 1))
    torch.testing.assert_close(AlignedPool("1x1o")(rig[:, :, 0], data.edge_index, data.edge_psi), rig[:1, :, 0])


def test_depth_shading_and_normals_of_a_plane():
    image = render_views(tilted_square(), FRONT, 24, mode="both")
    covered = image[0, 0] > 0
    (x, _, z), normals = back_project(image[:, :1])[0][:, covered], surface_normals(image[:, :1])[0][:, covered]
    assert covered.sum() == 16 * 16 and not image[0, 1][~covered].any()
    torch.testing.assert_close(z, x / 2)
    torch.testing.assert_close(normals.T, torch.tensor([1, 0, -2]).expand(256, 3) / 5**0.5)
    torch.testing.assert_close(image[0, 1][covered], torch.full((256,), 0.2 + 0.8 * 2 / 5**0.5))


def test_x_is_right_y_is_down_and_near_hides_far():
    points = torch.tensor([[1.0, 0.5, -0.5], [1.0, 0.5, 0.5], [-2, -1, 0]])
    image = render_views(Data(pos=points), FRONT, 64)[0, 0]
    assert image[39, 46] == pytest.approx(0.6 + 0.4 * 0.5 / 5**0.5) and image[24, 46] == 0 == image[39, 17]


def test_winding_position_scale_and_unused_vertices_do_not_matter():
    mesh, rig = as_data(trimesh.creation.box((1, 2, 3))), camera_rig("random", 3)
    other = Data(pos=torch.cat([8 * mesh.pos + 16, torch.full((1, 3), 999.0)]), face=mesh.face.flip(0))
    torch.testing.assert_close(render_views(other, rig, mode="both"), render_views(mesh, rig, mode="both"))


def test_a_cloud_looks_like_its_mesh():
    sphere, rig = trimesh.creation.icosphere(3), camera_rig("random", 2)
    mesh, cloud = (render_views(data, rig, mode="both") for data in (as_data(sphere), Data(pos=as_data(sphere).pos)))
    inside = mesh > 0
    assert (cloud[inside] > 0).all() and (cloud - mesh)[inside].abs().mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("rig", [*RIGS, "own"])
def test_the_potentials_fit_the_pictures(rig, tmp_path):
    boxes = [((2, 0.5, 0.4), (0, 0, 0)), ((0.4, 1.2, 0.3), (0.8, 0.6, 0)), ((0.3, 0.3, 0.9), (-0.6, 0, 0.5))]
    mesh = trimesh.util.concatenate([trimesh.creation.box(size).apply_translation(at) for size, at in boxes])
    (tmp_path / "thing" / "train").mkdir(parents=True)
    mesh.export(tmp_path / "thing" / "train" / "thing.off")
    dataset = MeshMultiView(tmp_path, rig=get_group("SO3").sample(5) if rig == "own" else rig, image_size=64, log=False)
    data, cameras, pixel = dataset[0], torch.tensor(dataset._views[0]["rotation"][0]).float(), 2 / 64

    surface = trimesh.sample.sample_surface(mesh, 60_000, seed=0)[0] - mesh.centroid
    tree = KDTree(surface / math.sqrt(((mesh.vertices - mesh.centroid) ** 2).sum(1).max()))
    clouds = [
        points[:, depth[0] > 0].T[::7] for points, depth in zip(back_project(data.image), data.image, strict=True)
    ]

    def error(psi):
        # The mesh as view u sees it is the mesh turned by camera u, so the points are turned back instead.
        moved = [clouds[v] @ m.T @ cameras[u] for (u, v), m in zip(data.edge_index.T.tolist(), psi, strict=True)]
        return tree.query(torch.cat(moved), distance_upper_bound=6 * pixel)[0].max()

    assert error(data.edge_psi) < pixel / 2
    assert error(data.edge_psi.mT) > 5 * pixel


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: camera_rig("sphere"), "Choose from"),
        (lambda: camera_rig("dodecahedron", 12), "has 20 views"),
        (lambda: view_graph(-FRONT), "not in SO3"),
        (lambda: view_graph(FRONT, torch.zeros(2, 1, 4, 4)), "one picture per camera"),
        (lambda: render_views(tilted_square(), FRONT, 10**6), "image_size"),
        (lambda: render_views(tilted_square().update({"face": torch.tensor([[0], [1], [4]])}), FRONT), "below 4"),
        (lambda: render_views(tilted_square().update({"face": torch.tensor([[0], [1], [1]])}), FRONT), "any area"),
        (lambda: render_views(Data(pos=torch.ones(5, 3)), FRONT), "one place"),
    ],
)
def test_bad_input_is_refused(call, advice):
    with pytest.raises(ValueError, match=advice):
        call()
