"""Finding planted copies among that many meshes (500, then all).

Run `python -m benchmarks.views.duplicates MODELNET10 RUN SCRATCH [MESHES ...]`.

A fifth of the meshes get a copy. It is turned and moved, half of its faces are cut in four, each vertex is shifted by
up to 0.05% of the mean width along each axis, and it is saved as STL. ModelNet also repeats some shapes, so trimesh
(with rtree) measures up to 100 of the other pairs again. Times are CPU seconds: set OMP_NUM_THREADS=1.
"""

import sys
import time
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks.common import save
from torsor_pyg.inference import Checkpoint, Duplicate, find_duplicates
from torsor_pyg.inference._surface import Surface
from torsor_pyg.io._internal import read_arrays, write_arrays

WARM_UP = 10
CHECKED_PAIRS = 100
CHECKED_POINTS = 250


def write_copy(original: Path, copy: Path, random: np.random.Generator) -> None:
    pos, face = read_arrays(original)
    size = Surface(pos, face).size
    pos, face = trimesh.remesh.subdivide(pos, face, np.flatnonzero(random.random(len(face)) < 0.5))
    pos = pos - pos.mean(0) + size * random.uniform(-5e-4, 5e-4, pos.shape)
    moved = Rotation.random(rng=random).apply(pos) + size * random.normal(size=3)
    write_arrays(copy, moved, random.permutation(face))


def distance_by_trimesh(pair: Duplicate) -> float:
    """The largest from fresh random points of either surface to the other, in mean widths."""
    pos, face = read_arrays(pair.object)
    match = read_arrays(pair.match)
    size = Surface(*match).size
    moved = pos @ pair.rotation.numpy().T + pair.shift.numpy()
    # trimesh's tolerances are absolute, and suit a large mesh.
    meshes = [trimesh.Trimesh(1000 * points / size, faces, process=False) for points, faces in ((moved, face), match)]
    largest = 0.0
    for source, target in (meshes, meshes[::-1]):
        points, _ = trimesh.sample.sample_surface(source, CHECKED_POINTS, seed=1)
        largest = max(largest, np.nanmax(trimesh.proximity.closest_point(target, points)[1]))
    return float(largest) / 1000


def measure(checkpoint: Checkpoint, meshes: list[Path], folder: Path) -> dict[str, object]:
    random = np.random.default_rng(0)
    copies = {folder / f"{path.stem}.stl": path for path in meshes[::5]}
    for copy, original in copies.items():
        write_copy(original, copy, random)
    folder_of_links = folder / "originals"
    folder_of_links.mkdir(exist_ok=True)
    for path in meshes:
        if not (link := folder_of_links / path.name).exists():
            link.symlink_to(path.absolute())

    start = time.process_time()
    pairs = find_duplicates(checkpoint, folder, progress=True)
    seconds = time.process_time() - start
    others = [pair for pair in pairs if pair.object.stem != pair.match.stem]
    checked = [others[index] for index in random.permutation(len(others))[:CHECKED_PAIRS]]
    found = {pair.object.stem for pair in pairs if pair.object.stem == pair.match.stem}
    return {
        "files": len(meshes) + len(copies),
        "copies": len(copies),
        "copies_missed": sorted({copy.stem for copy in copies} - found),
        "other_pairs": len(others),
        "other_pairs_checked": len(checked),
        "largest_checked_distance": max(map(distance_by_trimesh, checked), default=0),
        "core_seconds": round(seconds, 1),
    }


def main(root: str, run: str, scratch: str, *sizes: str) -> None:
    checkpoint = Checkpoint.load(run)
    meshes = sorted(Path(root).glob("*/*/*.off"))
    meshes = [meshes[index] for index in np.random.default_rng(0).permutation(len(meshes))]
    # Compiling the kernels would flatter the ratio of the sizes' times, so a small folder comes first.
    first = measure(checkpoint, meshes[:WARM_UP], Path(scratch, "first"))
    for size in map(int, sizes or (500, len(meshes))):
        results = measure(checkpoint, meshes[:size], Path(scratch, str(size)))
        save(f"duplicates_{size}", results | {"warm_up_core_seconds": first["core_seconds"]})


if __name__ == "__main__":
    main(*sys.argv[1:])
