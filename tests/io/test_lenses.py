"""Intrinsics, against COLMAP's own camera models."""

import struct

import numpy as np
import pytest

from torsor_pyg.io._colmap import read_colmap_images
from torsor_pyg.io._lenses import nerf_lens, read_colmap_lenses

# In the order of their ids: a 200×160 camera's parameters, and pycolmap 4.2.1's direction for the pixel (140, 30).
MODELS = {
    "SIMPLE_PINHOLE": ("100 100 80", [0.3369, -0.4211, 0.8422]),
    "PINHOLE": ("100 120 100 80", [0.3464, -0.3608, 0.8659]),
    "SIMPLE_RADIAL": ("100 100 80 0", [0.3369, -0.4211, 0.8422]),
    "RADIAL": ("100 100 80 0 0", [0.3369, -0.4211, 0.8422]),
    "OPENCV": ("100 120 100 80 0 0 0 0", [0.3464, -0.3608, 0.8659]),
    "OPENCV_FISHEYE": ("100 120 100 80 0 0 0 0", [0.3781, -0.3939, 0.8378]),
    "FULL_OPENCV": ("100 120 100 80 0 0 0 0 0 0 0 0", [0.3464, -0.3608, 0.8659]),
    "FOV": ("100 120 100 80 0.9", [0.353, -0.3677, 0.8604]),
    "SIMPLE_RADIAL_FISHEYE": ("100 100 80 0", [0.3732, -0.4665, 0.8019]),
    "RADIAL_FISHEYE": ("100 100 80 0 0", [0.3732, -0.4665, 0.8019]),
    "THIN_PRISM_FISHEYE": ("100 120 100 80 0 0 0 0 0 0 0 0", [0.3781, -0.3939, 0.8378]),
    "RAD_TAN_THIN_PRISM_FISHEYE": ("100 120 100 80 0 0 0 0 0 0 0 0 0 0 0 0", [0.3781, -0.3939, 0.8378]),
    "SIMPLE_DIVISION": ("100 100 80 -0.3", [0.3684, -0.4605, 0.8076]),
    "DIVISION": ("100 120 100 80 -0.3", [0.3741, -0.3897, 0.8416]),
    "SIMPLE_FISHEYE": ("100 100 80", [0.3732, -0.4665, 0.8019]),
    "FISHEYE": ("100 120 100 80", [0.3781, -0.3939, 0.8378]),
    "EUCM": ("100 120 100 80 0.6 1.1", [0.3777, -0.3934, 0.8382]),
    "EQUIRECTANGULAR": ("200 160", [0.5284, -0.8315, 0.1717]),
}


def direction(lens):
    return lens.facing(np.array([140 / 200, 30 / 160]), 200 / 160)[2]


def binary(cameras):
    """Each is a model's id and its parameters."""
    rows = [struct.pack(f"<IiQQ{len(row)}d", i, model, 200, 160, *row) for i, (model, row) in enumerate(cameras)]
    return struct.pack("<Q", len(rows)) + b"".join(rows)


def test_every_model_of_colmap_gives_its_direction(tmp_path):
    lines = [f"{i} {name} 200 160 {parameters}\n" for i, (name, (parameters, _)) in enumerate(MODELS.items())]
    (tmp_path / "cameras.txt").write_text("".join(lines))
    numbers = [list(map(float, parameters.split())) for parameters, _ in MODELS.values()]
    (tmp_path / "cameras.bin").write_bytes(binary(enumerate(numbers)))
    for name in ("cameras.txt", "cameras.bin"):
        found = list(map(direction, read_colmap_lenses(tmp_path / name).values()))
        np.testing.assert_allclose(found, [ray for _, ray in MODELS.values()], atol=1e-4)


@pytest.mark.parametrize(
    ("entries", "model"),
    [
        ({}, "PINHOLE"),
        ({"camera_model": "DIVISION"}, "PINHOLE"),
        ({"camera_model": "OPENCV_FISHEYE"}, "FISHEYE"),
        ({"camera_model": "FISHEYE624"}, "FISHEYE"),
        ({"is_fisheye": True}, "FISHEYE"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR"),
    ],
)
def test_a_transforms_json_names_the_same_models(entries, model):
    lens = nerf_lens({"fl_x": 100, "fl_y": 120, "w": 200, "h": 160} | entries)
    np.testing.assert_allclose(direction(lens), MODELS[model][1], atol=1e-4)


def test_a_panoramas_crop_keeps_its_horizon_level():
    right = nerf_lens({"camera_model": "EQUIRECTANGULAR"}).facing(np.array([0.75, 0.2]), 2)[0]
    np.testing.assert_allclose(right, [0, 0, -1], atol=1e-12)


def test_intrinsics_that_cannot_be_used_are_refused(tmp_path):
    (tmp_path / "cameras.bin").write_bytes(binary([(18, [1, 2, 3]), (0, [1, 2, 3])]))
    with pytest.raises(ValueError, match=r"cameras\.bin: camera 0 has the unknown camera model 18.*--no-masks"):
        read_colmap_lenses(tmp_path / "cameras.bin")
    path = tmp_path / "cameras.txt"
    for line in ("PINHOLE 10 20 5 5 5", "PINHOLE 10 20 0 5 5 5", "PINHOLE ten 20 5 5 5 5", "NEW 10 20 5 5 5", ""):
        path.write_text(f"# Cameras\n1 {line}\n")
        with pytest.raises(ValueError, match=r"cameras\.txt: line 2"):
            read_colmap_lenses(path)
    for entries, cause in (({"camera_model": "VR180_L"}, "'VR180_L' is not supported"), ({"fl_x": 9}, "w and h")):
        with pytest.raises(ValueError, match=cause):
            nerf_lens(entries)

    path.write_text("1 PINHOLE 10 20 5 5 5 5\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 7 a.png\n")
    with pytest.raises(ValueError, match=r"camera 7 is not in cameras\.txt"):
        read_colmap_images(tmp_path / "images.txt", path)
