import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from torsor_pyg import cli
from torsor_pyg._tasks import Objects, describe
from torsor_pyg.inference import Checkpoint, Index, align
from torsor_pyg.io._internal import read_arrays, write_arrays
from torsor_pyg.models import MVCNN, TorsorCNN

pytestmark = pytest.mark.slow

TURN = Rotation.from_rotvec([1.0, -2.0, 0.5]).as_matrix()


@pytest.fixture
def checkpoint():
    return Checkpoint(TorsorCNN(2, num_layers=1, hidden_channels=8).eval(), ["a", "b"], {"num_views": 4})


def test_a_query_is_laid_on_a_similar_object_of_another_size(checkpoint, shapes, tmp_path, capsys):
    query = shapes / "chair/test/chair_test_000.off"
    pos, face = read_arrays(query)
    write_arrays(match := tmp_path / "stretched.off", (pos * [7, 7.5, 7]) @ TURN.T - 3, face)
    Index.build(checkpoint, match).save(tmp_path / "a.index")
    assert cli.main(["retrieve", str(tmp_path / "a.index"), "--query", str(query), "--align", "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(row["rotation"], TURN, atol=0.03)
    assert 1e-3 < row["distance"] < 0.02

    match.unlink()
    with pytest.raises(ValueError, match="no file"):
        align(checkpoint, {query: [match]})
    with pytest.raises(ValueError, match="model of meshes"):
        align(Checkpoint(MVCNN(2, in_channels=3, depth=False), ["a", "b"], {"kind": "photos"}), {query: [query]})


def test_the_features_alone_guess_the_rotation(shapes, tmp_path):
    pos, face = read_arrays(shapes / "chair/test/chair_test_000.off")
    for name, matrix in (("a", TURN.T), ("b", np.eye(3))):
        write_arrays(tmp_path / f"{name}.off", pos @ matrix.T, face)
    torch.manual_seed(0)
    checkpoint = Checkpoint(TorsorCNN(2, num_layers=1, hidden_channels=8), ["a", "b"], {"num_views": 32})
    described = describe(checkpoint.model, Objects(checkpoint, tmp_path))
    assert np.sum(described.guess_rotations(0, 1)[:2] * TURN, (1, 2)).max() > 2.9
