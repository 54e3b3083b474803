"""TORO's and iSAM's records, landmarks, and matrices that are no information."""

import math

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg.io import read_g2o

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "a.graph").write_text("\n".join(lines))
        return read_g2o(tmp_path / "a.graph", poses=True, weights=True)

    return read


@pytest.mark.parametrize(
    ("lines", "information"),
    [
        (["EDGE2 0 1 1 2 0.5 4 0 9 25 0 0"], [[4, 0, 0], [0, 9, 0], [0, 0, 25]]),
        (["EDGE2 0 1 1 2 0.5 2 0 0 3 0 5"], [[4, 0, 0], [0, 9, 0], [0, 0, 25]]),
        (["VERTEX2 0 0 0 0", "EDGE2 0 1 1 2 0.5 4 1 9 25 2 3"], [[4, 1, 2], [1, 9, 3], [2, 3, 25]]),
        (["ODOMETRY 0 1 1 2 0.5 2 1 1 3 1 5 # root"], [[4, 2, 2], [2, 10, 4], [2, 4, 27]]),
    ],
)
def test_a_planar_edge_has_toros_order_or_isams_root(read, lines, information):
    data = read(*lines)
    assert data.edge_information[0].tolist() == information
    torch.testing.assert_close(data.edge_psi, read("EDGE_SE2 0 1 1 2 0.5").edge_psi)


def test_an_edge_in_space_rolls_first_and_its_error_is_the_whole_angle(read):
    edge = f"EDGE3 0 1 1 2 3 {math.pi / 2} 0 {math.pi / 2} 2 0 0 0 0 0 2 0 0 0 0 2 0 0 0 3 0 0 3 0 5"
    expected = torch.tensor([[0.0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1]])
    torch.testing.assert_close(read(edge).edge_psi[0], expected)
    assert read(edge).edge_information[0].diagonal().tolist() == [4, 4, 4, 36, 36, 100]
    assert read("VERTEX3 0 0 0 0 0 0 0", edge).edge_information[0].diagonal().tolist() == [2, 2, 2, 12, 12, 20]
    with pytest.raises(ValueError, match=r"line 1 .* EDGE3 takes 8 or 29 fields"):
        read(edge[:-2])


def test_a_square_of_toros_is_written_as_g2o(read, tmp_path):
    read(
        *(f"VERTEX2 {i} 0 0 0" for i in range(4)),
        *(f"EDGE2 {i} {(i + 1) % 4} 1 0 1.570796 1 0 1 1 0 0" for i in range(4)),
    )
    assert cli.main(["sync", str(tmp_path / "a.graph"), "--out", str(tmp_path / "b.g2o")]) == 0
    assert {line.split()[0] for line in (tmp_path / "b.g2o").read_text().splitlines()} == {"VERTEX_SE2", "EDGE_SE2"}
    corners = read_g2o(tmp_path / "b.g2o", poses=True).basis[:, :2, 2]
    torch.testing.assert_close(corners, torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]]), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("skipped", "joins"),
    [
        (["EDGE_SE2_XY 0 9 1 1 1 0 1", "EDGE_SE2_XY 3 9 1 1 1 0 1"], True),
        (["LANDMARK 1 0 1 1 1 0 1", "LANDMARK 2 0 1 1 1 0 1"], True),
        (["EDGE_SE2_SWITCHABLE 1 2 7 0 0 0"], True),
        (["EDGE_SE2_XY 0 9 1 1 1 0 1", "EDGE_SE2_XY 3 8 1 1 1 0 1"], False),
        (["LANDMARK 1 3 1 1 1 0 1", "EDGE_PRIOR_SE2_XY 0 2 2 1 0 1"], False),
    ],
)
def test_skipped_records_that_alone_join_two_pieces_are_an_error(read, skipped, joins):
    expected = pytest.raises(ValueError, match=f"only by {skipped[0].split()[0]}")
    with expected if joins else pytest.warns(UserWarning, match="Skipped"):
        read("EDGE_SE2 0 1 1 0 0", "EDGE_SE2 2 3 1 0 0", *skipped)


def test_an_indefinite_matrix_keeps_its_two_blocks(read):
    with pytest.warns(UserWarning, match="line 2, are not positive semidefinite"):
        data = read("EDGE_SE2 0 1 1 0 0 1 0 1 1 0 4", "EDGE_SE2 1 2 1 0 0 1 0.5 9 1 0 4")
    assert data.edge_information[:2].tolist() == [
        [[1, 0, 1], [0, 1, 0], [1, 0, 4]],
        [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 4]],
    ]
