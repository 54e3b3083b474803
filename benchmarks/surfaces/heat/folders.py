"""The bodies and the RNA as `torsor train --segment` reads them, each shape in a random pose.

In a folder for tuning, the test split is a part of the training split: the 41 Adobe characters, since the other bodies
are a few people in many poses; and every eighth RNA surface, since its test split is a random one too.
"""

import io
import lzma
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from torsor_pyg.io import read_mesh, write_mesh

_IS_HELD: dict[str, Callable[[int, Path], bool]] = {
    "bodies": lambda _, path: path.name.startswith("adobe"),
    "rna": lambda place, _: place % 8 == 0,
}


def lay_out(name: str, data: Path, work: Path, *, tuning: bool = False) -> Path:
    """The folder of ``"bodies"`` or ``"rna"`` in ``work``, which is written from ``data`` unless it is there."""
    folder = work / (f"{name}-tuning" if tuning else name)
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for split in ("train", "test"):
            (partial / split).mkdir(parents=True)
        if tuning:
            _hold_out(lay_out(name, data, work), partial, _IS_HELD[name])
        else:
            {"bodies": _write_bodies, "rna": _write_rna}[name](data, partial, np.random.default_rng(0))
        partial.rename(folder)
    return folder


def _hold_out(whole: Path, folder: Path, is_held: Callable[[int, Path], bool]) -> None:
    for place, path in enumerate(sorted((whole / "train").iterdir())):
        shutil.copy(path, folder / ("test" if is_held(place, path) else "train"))
    if (whole / "seg").exists():
        shutil.copytree(whole / "seg", folder / "seg")


def _write_bodies(data: Path, folder: Path, random: np.random.Generator) -> None:
    shutil.copytree(data / "human_seg" / "seg", folder / "seg")
    for path in sorted((data / "human_seg").glob("*/*.obj")):
        mesh = read_mesh(path, dtype=torch.float64)
        mesh.pos = torch.from_numpy(Rotation.random(rng=random).apply(mesh.pos.numpy()))
        write_mesh(folder / path.parent.name / path.name, mesh)


def _write_rna(data: Path, folder: Path, random: np.random.Generator) -> None:
    pack = np.load(io.BytesIO(lzma.decompress((data / "rna.npz.xz").read_bytes())))
    rows = np.vstack([pack["pos"], pack["normal"], pack["label"]]).T.astype("<f4")
    columns = "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz", "label"))
    for name, cloud in zip(pack["names"], np.split(rows, pack["sizes"].cumsum()[:-1]), strict=True):
        cloud[:, :6] = Rotation.random(rng=random).apply(cloud[:, :6].reshape(-1, 3)).reshape(-1, 6)
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(cloud)}\n{columns}end_header\n"
        (folder / f"{name}.ply").write_bytes(header.encode() + cloud.tobytes())
