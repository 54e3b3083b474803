import codecs
import re

import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Data

from torsor_pyg.io import read_mesh, write_mesh
from torsor_pyg.io._internal import PARSERS

from ..step import TETRAHEDRON, step_text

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


@pytest.mark.skipif(".step" not in PARSERS, reason="needs cascadio")
def test_step_is_read_in_millimetres_and_never_in_part(tmp_path, capfd):
    path = tmp_path / "a.STP"
    path.write_bytes(codecs.BOM_UTF8 + step_text(prefix=".CENTI.").replace("\n", "\r\n").encode())
    mesh = read_mesh(path)
    assert mesh.face.size(1) == 4
    np.testing.assert_allclose(np.unique(mesh.pos.round(), axis=0), np.unique(10 * TETRAHEDRON, axis=0))

    path.write_text(re.sub(r"#9=.*\n", "", step_text()))
    with pytest.raises(ValueError, match=r"a\.STP.*not valid STEP.*Unresolved"):
        read_mesh(path)
    assert capfd.readouterr() == ("", "")


def test_step_without_cascadio_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delitem(PARSERS, ".step", raising=False)
    (tmp_path / "a.step").write_text(step_text())
    with pytest.raises(ValueError, match="pip install cascadio"):
        read_mesh(tmp_path / "a.step")
