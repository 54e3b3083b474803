import json
import math
import struct

import pytest
import torch
from hypothesis import given, settings, strategies as st

from torsor_pyg import _files
from torsor_pyg.io import read_colmap, read_g2o, read_nerf, write_g2o
from torsor_pyg.potentials import validate
from torsor_pyg.sync import synchronize

from ..helpers import mutated
from ..sync.graphs import complete, measured

pytestmark = pytest.mark.usefixtures("float64")
ABOUT_Z = [[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]
INFORMATION = "4 0 0 0 0 0 4 0 0 0 0 1 0 0 0 10 0 0 10 0 10"
G2O = f"""VERTEX_SE3:QUAT 7 0 0 0 0 0 0 1
VERTEX_SE3:QUAT 3 1 2 3 0 0 1 1
EDGE_SE3:QUAT 7 3 1 2 3 0 0 1 1 {INFORMATION}
"""
COLMAP = """# Number of images: 3
9 1 0 0 1 1 2 3 1 my photo #2.jpg
1.5 2e1 -1 3 4 17
2 1 0 0 0 0 0 0 1 a.jpg

5 0 2 0 0 0 0 1 1 12 34 56.png
"""
COLMAP_BINARY = struct.pack("<Q", 3) + b"".join(
    struct.pack("<I7dI", number, *pose, 1) + name + b"\0" + struct.pack("<Q", points) + bytes(24 * points)
    for number, pose, name, points in [
        (9, (1, 0, 0, 1, 1, 2, 3), b"my photo #2.jpg", 2),
        (2, (1, 0, 0, 0, 0, 0, 0), b"a.jpg", 0),
        (5, (0, 2, 0, 0, 0, 0, 1), b"12 34 56.png", 0),
    ]
)
# A camera on the x axis, upright, that looks at the origin.
POSE = [[0, 0, 1, 4], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
NERF = json.dumps({"frames": [{"file_path": "./r 0", "transform_matrix": POSE}]}, indent=1)
SAMPLES = {"a.g2o": G2O.encode(), "images.txt": COLMAP.encode(), "images.bin": COLMAP_BINARY, "t.json": NERF.encode()}
READERS = {"a.g2o": read_g2o, "images.txt": read_colmap, "images.bin": read_colmap, "t.json": read_nerf}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pöses")

    def read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return READERS[name](folder / name, **options)

    return read


def assert_same(a, b):
    assert set(a.keys()) == set(b.keys())
    for key, value in a:
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(value, b[key], atol=1e-12, rtol=0)
        else:
            assert value == b[key]


def test_a_g2o_edge_is_the_potential_as_it_stands(read):
    data = read("a.g2o", G2O)
    assert (
        data.node_id.tolist() == [3, 7] and data.edge_index.tolist() == [[1, 0], [0, 1]] and "edge_weight" not in data
    )
    torch.testing.assert_close(data.edge_psi, torch.stack([torch.tensor(ABOUT_Z), torch.tensor(ABOUT_Z).T]))
    whole = read("a.g2o", G2O, poses=True, weights=True)
    validate(whole)
    torch.testing.assert_close(whole.edge_psi[0], whole.basis[1].inverse() @ whole.basis[0])
    assert whole.edge_psi[0, :3, 3].tolist() == [1, 2, 3]
    assert whole.edge_weight.tolist() == pytest.approx([5, 5]) and whole.edge_translation_weight.tolist() == [2, 2]


def test_g2o_in_the_plane_with_huge_ids_and_nothing_optional(read):
    data = read("a.g2o", f"EDGE_SE2 {2**64 - 1} {2**53 + 1} 1 2 {math.pi / 2}", poses=True, weights=True)
    assert data.node_id.tolist() == [2**53 + 1, 2**64 - 1] and "basis" not in data and data.group == "SE2"
    torch.testing.assert_close(data.edge_psi[0], torch.tensor([[0.0, -1, 1], [1, 0, 2], [0, 0, 1]]))
    assert data.edge_weight.tolist() == [1, 1]
    assert read("a.g2o", "EDGE_SE2 0 1 0 0 0 1 0 0 1 0 8", weights=True).edge_weight.tolist() == [8, 8]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.g2o", "images.txt", "t.json"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", " \t\n") + "\n\n",
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace(" 0 ", "\t0  "),
    ],
    ids=["crlf", "cr", "bom", "no final newline", "trailing space", "no empty lines", "tabs"],
)
def test_files_as_people_save_them(read, name, change):
    assert_same(read(name, change(SAMPLES[name].decode())), read(name, SAMPLES[name]))


def test_g2o_comments_and_fix_are_silent_and_other_records_are_counted(read, recwarn):
    assert_same(read("a.g2o", b"# caf\xe9\nFIX 7 # held\n" + G2O.encode()), read("a.g2o", G2O))
    assert not recwarn
    with pytest.warns(UserWarning, match="Skipped 3 records .*: 2 VERTEX_XY, 1 EDGE_SE2_XY"):
        assert read("a.g2o", G2O + "VERTEX_XY 1 0 0\nVERTEX_XY 2 0 0\nEDGE_SE2_XY 7 1 0 0").num_nodes == 2


@pytest.mark.parametrize("group", ["SO2", "SO3", "SE2", "SE3"])
def test_g2o_is_written_once_per_measurement_and_reads_back(group, tmp_path):
    data = measured(torch.cat([complete(4)[0], torch.tensor([[1], [0]])], 1), 5, group)
    del data.truth, data.wrong
    data.node_id, data.edge_weight = torch.tensor([-2, 0, 5, 9, 2**62]), torch.rand(7).repeat(2)
    if whole := group.startswith("SE"):
        data.edge_translation_weight = torch.rand(7).repeat(2)
    write_g2o(tmp_path / "a.g2o", data, poses := synchronize(data).poses)
    again = read_g2o(tmp_path / "a.g2o", poses=whole, weights=True).update({"edge_information": None})
    assert_same(again, data.update({"basis": poses} if whole else {}))
    with pytest.raises(ValueError, match="different whole number"):
        write_g2o(tmp_path / "a.g2o", data.update({"node_id": torch.zeros(5, dtype=torch.long)}))


def test_colmap_text_and_binary_give_centres_and_axes_in_the_world(read):
    data = read("images.txt", COLMAP)
    assert_same(data, read("images.bin", COLMAP_BINARY))
    assert data.node_id.tolist() == [2, 5, 9] and data.name == ["a.jpg", "12 34 56.png", "my photo #2.jpg"]
    torch.testing.assert_close(data.basis[2], torch.tensor(ABOUT_Z).T)
    torch.testing.assert_close(data.pos[2], torch.tensor([-2.0, 1, -3]))
    with pytest.warns(UserWarning, match="counts 3 images but lists 2"):
        read("images.txt", COLMAP.rpartition("5 0 2")[0])


def test_nerf_cameras_get_opencv_axes(read):
    data, scaled = read("t.json", NERF), (torch.tensor(POSE)[:3] * torch.tensor([2.5, 2.5, 2.5, 1])).tolist()
    torch.testing.assert_close(data.basis[0].T, torch.tensor([[0.0, 1, 0], [0, 0, -1], [-1, 0, 0]]))
    assert data.pos.tolist() == [[4, 0, 0]] and data.name == ["./r 0"]
    with pytest.warns(UserWarning, match="Skipped 1 frames"):
        assert_same(
            read("t.json", json.dumps({"frames": [{"file_path": "./r 0", "transform_matrix": scaled}, {}]})), data
        )


@pytest.mark.parametrize("factor", [0.02, 50, -1])
def test_a_multiple_of_a_whole_nerf_matrix_is_the_same_camera(read, factor):
    frame = {"file_path": "./r 0", "transform_matrix": (factor * torch.tensor(POSE).double()).tolist()}
    assert_same(read("t.json", json.dumps({"frames": [frame]})), read("t.json", NERF))


@pytest.mark.slow
def test_real_files(real_data):
    palace, unsorted = (read_colmap(real_data / f"cameras/{name}_images.txt") for name in ("palace", "unsorted"))
    assert palace.num_nodes == 55 and unsorted.name == ["bbb.jpg", "ccc.jpg", "aaa.jpg"]
    for name in ("cubicle", "stonewall", "CSAIL"):
        result = synchronize(read_g2o(real_data / f"pose_graphs/{name}.g2o", poses=True, weights=True))
        assert result.certified and result.poses.isfinite().all()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.g2o", G2O[:-9], "line 3 .* 9 or 30 fields"),
        ("a.g2o", G2O + "EDGE_SE", "line 4 .* no g2o record"),
        ("a.g2o", G2O.replace("1 2 3", "1 nan 3"), "line 2 .* not finite"),
        ("a.g2o", G2O.replace("1 2 3", "1 2,5 3"), "line 2 .*2,5"),
        ("a.g2o", G2O.replace("0 1 1", "0 0 0"), "line 2 .* quaternion is zero"),
        ("a.g2o", G2O.replace("QUAT 3", "QUAT 7"), "line 2 .* another pose"),
        ("a.g2o", G2O.replace("QUAT 3", "QUAT 3.5"), "line 2 .* not an id"),
        ("a.g2o", G2O + "VERTEX_SE2 1 0 0 0", "line 4 .* 2D"),
        ("a.g2o", "VERTEX_XY 0 1 0", "only 1 VERTEX_XY"),
        ("a.g2o", G2O.encode("utf-16"), "UTF-16"),
        ("a.g2o", "", "empty"),
        ("images.txt", COLMAP.replace(" 12 34 56.png", ""), "line 6 .* neither"),
        ("images.txt", COLMAP.replace(" 4 17", ""), "line 3"),
        ("images.txt", COLMAP.replace("\n2 1", "\n9 1"), "two images have the id 9"),
        ("images.bin", COLMAP_BINARY[:-3], "truncated"),
        ("images.bin", struct.pack("<Q", 10**18), "truncated"),
        ("t.json", NERF[:-20], "not valid JSON .*line"),
        ("t.json", "[" * 100_000, "not valid JSON"),
        ("t.json", '{"frames": [1]}', "no list"),
        ("t.json", NERF.replace("    1,", "    -1,", 1), "frame 0.* mirrors"),
        (
            "t.json",
            json.dumps({"frames": [{"file_path": "a", "transform_matrix": list(zip(*POSE, strict=True))}]}),
            "transposed",
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_damage_is_named_with_its_file_and_line(read, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(name, content)


def test_weights_must_be_whole_and_files_of_a_sane_size(read, monkeypatch):
    for content, cause in (
        (G2O + "EDGE_SE3:QUAT 3 7 0 0 0 0 0 0 1", "line 4 has no"),
        (G2O.replace(" 10", " -1"), "line 3 has neg"),
    ):
        with pytest.raises(ValueError, match=cause):
            read("a.g2o", content, weights=True)
    monkeypatch.setattr(_files, "MAX_BYTES", 50)
    for name, content in SAMPLES.items():
        with pytest.raises(ValueError, match="the limit is 50"):
            read(name, content)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=200)
@given(st.data())
def test_a_mutated_file_gives_valid_poses_or_a_clear_error(read, name, draws):
    try:
        data = read(
            name, draws.draw(mutated(SAMPLES[name])), **({"poses": True, "weights": True} if "g2o" in name else {})
        )
    except ValueError as error:
        assert name in str(error)
    else:
        matrices = data.edge_psi if "g2o" in name else data.basis
        assert matrices.isfinite().all() and ((matrices.det() - 1).abs() < 1e-9).all()


def test_writing_keeps_lone_nodes_and_the_cost_of_one_sided_weights(tmp_path):
    data = measured(complete(4)[0], 6).update({"edge_weight": torch.rand(12)})
    write_g2o(tmp_path / "a.g2o", data)
    again = read_g2o(tmp_path / "a.g2o", weights=True)
    assert again.num_nodes == 6 and float(synchronize(again).cost) == pytest.approx(float(synchronize(data).cost))


def test_the_other_parts_of_a_colmap_model_are_refused(tmp_path):
    (tmp_path / "points3D.txt").write_text("1 1.2 0.3 4.5 120 130 140 0.7 1 5 2 9\n")
    for path, cause in ((tmp_path / "points3D.txt", "images.txt beside it"), (tmp_path, "a folder")):
        with pytest.raises(ValueError, match=cause):
            read_colmap(path)
