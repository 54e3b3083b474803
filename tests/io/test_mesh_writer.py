import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Data

from torsor_pyg.io import read_mesh, write_mesh

FACE = torch.tensor([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]).T


@pytest.mark.parametrize(("suffix", "error"), [("off", 0), ("obj", 0), ("PLY", 0), ("stl", 1e-7), ("glb", 1e-7)])
def test_a_written_mesh_reads_back_however_small_it_is(suffix, error, tmp_path):
    mesh = Data(pos=1e-9 * torch.randn(4, 3, dtype=torch.float64), face=FACE)
    write_mesh(path := tmp_path / f"a.{suffix}", mesh)
    back = read_mesh(path, dtype=torch.float64)
    torch.testing.assert_close(back.pos[back.face], mesh.pos[mesh.face], rtol=error, atol=0)
    with path.open("rb") as file:  # Building a Trimesh would merge vertices this close, in some of its releases.
        loaded = trimesh.exchange.load.mesh_loaders[suffix.lower()](file, file_type=suffix.lower())
    (arrays,) = loaded.get("geometry", {"": loaded}).values()
    np.testing.assert_allclose(arrays["vertices"][arrays["faces"]], mesh.pos[FACE.T], rtol=1e-6)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "glb"])
def test_a_written_point_cloud_reads_back(suffix, tmp_path):
    write_mesh(path := tmp_path / f"a.{suffix}", cloud := Data(pos=torch.randn(5, 3)))
    back = read_mesh(path)
    assert torch.equal(back.pos, cloud.pos) and "face" not in back


@pytest.mark.parametrize(
    ("name", "mesh", "cause"),
    [
        ("a.stl", Data(pos=torch.eye(3)), "point cloud"),
        ("a.fbx", Data(pos=torch.eye(3)), "extension"),
        ("a.off", Data(pos=torch.eye(3), face=FACE), "below 3"),
        ("a.off", Data(pos=torch.eye(3) / 0), "finite"),
    ],
)
def test_what_cannot_be_written_leaves_no_file(name, mesh, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        write_mesh(tmp_path / name, mesh)
    assert not list(tmp_path.iterdir())
