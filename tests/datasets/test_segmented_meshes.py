"""Labelled meshes, as people lay them out."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from torsor_pyg.datasets import SegmentedMeshes, _surface_files
from torsor_pyg.io import write_mesh

from ..surfaces import soup, sphere

PYRAMID = "v 0 0 0\nv 2 0 0\nv 2 2 0\nv 0 2 0\nv 1 1 1\nv 1 1 -1\n"
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n{}element face 2\n"
    "property list uchar int vertex_indices\n{}end_header\n"
)


def read(root, train=None, **options):
    return SegmentedMeshes(root, train, modes=4, log=False, **options)


def write(root, name, labels, mesh=None, suffix=".txt"):
    path = root / name
    write_mesh(path, sphere(0) if mesh is None else mesh)
    path.with_suffix(suffix).write_bytes(labels if isinstance(labels, bytes) else "\n".join(map(str, labels)).encode())


def texts(dataset, index=0):
    return [dataset.classes[number] for number in dataset[index].y]


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        b"2\n10\n" * 6,
        b"\xef\xbb\xbf# parts\r\n" + b"2 \r\n\r\n10\r\n" * 6,
        b"label\n" + b"2.000000e+00\n1.0e1\n" * 6,
        b"2, 10, " * 6,
        b'"2"\r"10"\r' * 6,
    ],
)
def test_every_way_of_writing_the_numbers_gives_the_same_labels(content, tmp_path):
    write(tmp_path, "ball.off", content)
    meshes = read(tmp_path)
    assert (meshes.classes, meshes.element, meshes[0].y.tolist()) == (["2", "10"], "vertex", [0, 1] * 6)


def test_names_label_a_soups_faces_and_a_negative_number_is_no_label(tmp_path):
    write(tmp_path, "ball.obj", ["left arm", -1, "=tête", "left arm"] * 5, soup(sphere(0)), ".SEG")
    meshes = read(tmp_path)
    data = meshes[0]
    assert meshes.element == "face" and texts(meshes) == ["left arm", "=tête", "left arm"] * 5
    assert data.num_nodes == 12 and torch.equal(data.pos[data.vertex_index], soup(sphere(0)).pos)
    assert torch.equal(data.label_index, data.face[:, torch.arange(20) % 4 != 1])
    assert torch.equal(Batch.from_data_list([data, data]).label_index[:, 15:], data.label_index + 12)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", PYRAMID + "f 1 2 5\nf 4 3 2 1\n"),
        ("a.off", "OFF\n6 2 0\n" + PYRAMID.replace("v ", "") + "3 0 1 4\n4 3 2 1 0\n"),
    ],
)
def test_a_polygons_label_goes_to_each_of_its_triangles(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    (tmp_path / "a.txt").write_text("side\nbase\n")
    assert texts(read(tmp_path)) == ["side", "base", "base"]


def test_a_ply_property_labels_vertices_or_faces(tmp_path):
    points = [line[2:] for line in PYRAMID.splitlines()[:5]]
    vertices = "".join(f"{point} 0.5 {number % 2}\n" for number, point in enumerate(points))
    header = PLY.format("property float quality\nproperty int Label\n", "")
    (tmp_path / "a.ply").write_text(header + vertices + "3 0 1 4\n4 3 2 1 0\n")
    assert texts(read(tmp_path)) == list("01010")
    header = PLY.format("", "property uchar label\n")
    (tmp_path / "a.ply").write_text(header + "\n".join(points) + "\n3 0 1 4 7\n4 3 2 1 0 3\n")
    assert texts(read(tmp_path)) == list("733")


def test_meshcnns_layout_labels_the_edges_in_the_order_that_the_faces_name_them(tmp_path):
    for folder in ("train", "test", "seg"):
        (tmp_path / folder).mkdir()
    for name, first in (("train/a", 1), ("test/b", 2)):
        (tmp_path / f"{name}.obj").write_text(PYRAMID + "f 5 2 3\nf 1 2 5\n")
        np.savetxt(tmp_path / "seg" / f"{name[-1]}.eseg", first + np.arange(5), "%d")
    with pytest.warns(UserWarning, match="'6', are not among the classes"):
        test = read(tmp_path, False)
    assert test.element == "edge" and test.classes == list("12345") and test[0].y.tolist() == [1, 2, 3, 4, 5]
    assert test[0].label_index.T.tolist() == [[1, 4], [1, 2], [2, 4], [0, 1], [0, 4]]


def test_without_a_test_folder_a_fifth_is_held_out_and_unlabelled_meshes_are_named(tmp_path):
    for number in range(5):
        write(tmp_path, f"{number}.off", [0, 1] * 6)
    write_mesh(tmp_path / "bare.off", sphere(0))
    with pytest.warns(UserWarning, match="Skipped 1 meshes without labels, such as .*bare.off"):
        training, test = (read(tmp_path, train).paths for train in (True, False))
    assert (len(training), len(test), len({*training, *test})) == (4, 1, 5)


def test_a_surface_is_prepared_again_only_if_its_mesh_changes_or_its_cache_is_damaged(tmp_path, monkeypatch):
    calls = []
    prepare = _surface_files.prepare_file
    monkeypatch.setattr(_surface_files, "prepare_file", lambda *args: calls.append(args) or prepare(*args))
    write(tmp_path, "ball.off", [0, 1] * 6)
    read(tmp_path)
    write(tmp_path, "ball.off", [5, 1] * 6)
    assert texts(read(tmp_path)) == ["5", "1"] * 6 and len(calls) == 1

    (old,) = tmp_path.glob("processed/*/*.pt")
    bumpy = sphere(0, 0.1)
    write(tmp_path, "ball.off", [5, 1] * 6, bumpy)
    meshes = read(tmp_path)
    (new,) = set(tmp_path.glob("processed/*/*.pt")) - {old}
    new.write_bytes(new.read_bytes()[:500])
    with pytest.warns(UserWarning, match="damaged"):
        assert torch.equal(meshes[0].pos, bumpy.pos) and len(calls) == 3


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 13, "13 labels, and ball.off has 12 vertices and 20 triangles"),
        ([0.5] * 12, "0.5 is not a whole number"),
        (["0 1"] * 6, "several columns"),
        ([0, "leg"] * 6, "mixes numbers and words"),
        ([-1] * 12, "None of the 1 meshes"),
        ("0\n".encode("utf-16") * 12, "UTF-16"),
        (b"", "empty"),
    ],
)
def test_bad_labels_are_named(labels, cause, tmp_path):
    write(tmp_path, "ball.off", labels)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path)


def test_an_unclear_layout_is_named(tmp_path):
    write(tmp_path, "mixed/a.off", [0] * 12)
    write(tmp_path, "mixed/b.off", [0] * 20)
    write(tmp_path, "shared/a.off", [0] * 12)
    write(tmp_path, "shared/a.obj", [0] * 12)
    write(tmp_path, "twice/a.off", [0] * 12)
    write(tmp_path, "twice/a.off", [0] * 12, suffix=".seg")
    causes = {"mixed": "Label them all alike", "shared": "could label both", "twice": "Both", "none": "no folder"}
    for folder, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / folder)


def test_numbers_in_one_file_and_names_in_another_are_refused(tmp_path):
    for name, labels in (("a", "1\n1\n2\n"), ("b", "leg\nleg\nhead\n")):
        (tmp_path / f"{name}.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")
        (tmp_path / f"{name}.txt").write_text(labels)
    with pytest.raises(ValueError, match=r"a\.txt numbers its parts, and .*b\.txt names them"):
        SegmentedMeshes(tmp_path)
