"""Finding planted copies: among similar plates, among identical washers, and among ModelNet10's meshes (500, then all).

Run `python -m benchmarks.views.duplicates SCRATCH [MODELNET10 [MESHES ...]] [--release FOLDER --run RUN]`.

Each plate and a fifth of the meshes get a copy. It is turned and moved, half of its faces are cut in four, each vertex
is shifted by up to 0.05% of the mean width along each axis, and it is saved as STL. ModelNet also repeats some shapes,
so trimesh (with rtree) measures up to 100 of the other pairs again. Times are CPU seconds: set OMP_NUM_THREADS=1.

`--release` is a checkout of release 0.2, which then searches the last folder too, with the model in RUN.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import trimesh
from mapbox_earcut import triangulate_float64
from scipy.spatial.transform import Rotation

from benchmarks.common import save
from torsor_pyg.inference import Duplicate, find_duplicates
from torsor_pyg.inference._surface import Surface
from torsor_pyg.io._internal import read_arrays, write_arrays

WARM_UP = 10
CHECKED_PAIRS = 100
CHECKED_POINTS = 250
PLATES = 200
WASHERS = 300

RELEASE = """
import json, sys, time
from torsor_pyg.inference import Checkpoint, find_duplicates
checkpoint = Checkpoint.load(sys.argv[1])
find_duplicates(checkpoint, sys.argv[2])
start = time.process_time()
pairs = find_duplicates(checkpoint, sys.argv[3], progress=True)
print(json.dumps([time.process_time() - start, [(pair.object.stem, pair.match.stem) for pair in pairs]]))
"""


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


def plate(random: np.random.Generator) -> trimesh.Trimesh:
    """100 by 60 by 3, with two to six holes that are 3 to 8 across and do not touch."""
    holes: list[np.ndarray] = []
    count = random.integers(2, 7)
    while len(holes) < count:
        hole = random.uniform([-44, -24, 1.5], [44, 24, 4])
        if all(np.linalg.norm(hole[:2] - other[:2]) > 10 for other in holes):
            holes.append(hole)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    rings = [np.array([[-50, -30], [50, -30], [50, 30], [-50, 30]]), *(hole[:2] + hole[2] * circle for hole in holes)]
    points = np.concatenate(rings)
    faces = triangulate_float64(points, np.cumsum([len(ring) for ring in rings]).astype(np.uint32))
    return trimesh.creation.extrude_triangulation(points, faces.reshape(-1, 3), 3)


def timed(folder: Path) -> tuple[list[Duplicate], float]:
    start = time.process_time()
    pairs = find_duplicates(folder, progress=True)
    return pairs, round(time.process_time() - start, 1)


def measure_parts(scratch: Path) -> dict[str, object]:
    """The plates come first, so their time includes compiling the kernels."""
    random = np.random.default_rng(0)
    for number in range(PLATES):
        mesh = plate(random)
        write_arrays(path := scratch / "plates" / f"{number}.off", mesh.vertices, mesh.faces)
        write_copy(path, path.with_suffix(".stl"), random)
    washer = trimesh.creation.annulus(4.2, 8, 1.6, sections=64)
    write_arrays(path := scratch / "washer.stl", washer.vertices, washer.faces)
    (scratch / "identical").mkdir(exist_ok=True)
    for number in range(WASHERS):
        shutil.copy(path, scratch / "identical" / f"washer.{number}.stl")
        write_copy(path, scratch / "turned" / f"washer.{number}.stl", random)

    results: dict[str, object] = {}
    all_pairs = WASHERS * (WASHERS - 1) // 2
    for name, expected in (("plates", PLATES), ("identical", all_pairs), ("turned", all_pairs)):
        pairs, seconds = timed(scratch / name)
        names = {(pair.object.name, pair.match.name) for pair in pairs}
        found = sum(first.partition(".")[0] == second.partition(".")[0] for first, second in names)
        results[name] = {"pairs": expected, "found": found, "other_pairs": len(pairs) - found, "core_seconds": seconds}
    return results


def missed(meshes: list[Path], pairs: Iterable[tuple[str, str]]) -> list[str]:
    return sorted({path.stem for path in meshes[::5]} - {first for first, second in pairs if first == second})


def measure(meshes: list[Path], folder: Path) -> tuple[dict[str, object], list[tuple[str, str]]]:
    random = np.random.default_rng(0)
    copies = {folder / f"{path.stem}.stl": path for path in meshes[::5]}
    for copy, original in copies.items():
        write_copy(original, copy, random)
    folder_of_links = folder / "originals"
    folder_of_links.mkdir(exist_ok=True)
    for path in meshes:
        if not (link := folder_of_links / path.name).exists():
            link.symlink_to(path.absolute())

    pairs, seconds = timed(folder)
    others = [pair for pair in pairs if pair.object.stem != pair.match.stem]
    checked = [others[index] for index in random.permutation(len(others))[:CHECKED_PAIRS]]
    stems = [(pair.object.stem, pair.match.stem) for pair in pairs]
    results = {
        "files": len(meshes) + len(copies),
        "copies": len(copies),
        "copies_missed": missed(meshes, stems),
        "other_pairs": len(others),
        "other_pairs_checked": len(checked),
        "largest_checked_distance": max(map(distance_by_trimesh, checked), default=0),
        "core_seconds": seconds,
    }
    return results, stems


def measure_release(
    release: Path, run: Path, meshes: list[Path], folder: Path, ours: list[tuple[str, str]]
) -> dict[str, object]:
    """In a process of its own, after the same warm-up."""
    arguments = [str(path.absolute()) for path in (run, folder.with_name("first"), folder)]
    done = subprocess.run([sys.executable, "-c", RELEASE, *arguments], cwd=release, check=True, stdout=subprocess.PIPE)
    seconds, stems = json.loads(done.stdout)
    return {
        "copies_missed": missed(meshes, stems),
        "other_pairs": sum(first != second for first, second in stems),
        "shapes_that_only_it_paired": sorted(set(map(tuple, stems)) - set(ours)),
        "core_seconds": round(seconds, 1),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("root", type=Path, nargs="?")
    parser.add_argument("sizes", type=int, nargs="*")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--run", type=Path)
    options = parser.parse_args(arguments)
    if bool(options.release) != bool(options.run):
        parser.error("--release and --run go together")
    save("duplicates_parts", measure_parts(options.scratch))
    if options.root is None:
        return

    meshes = sorted(options.root.glob("*/*/*.off"))
    meshes = [meshes[index] for index in np.random.default_rng(0).permutation(len(meshes))]
    measure(meshes[:WARM_UP], options.scratch / "first")
    sizes = options.sizes or [500, len(meshes)]
    for size in sizes:
        folder = options.scratch / str(size)
        results, stems = measure(meshes[:size], folder)
        save(f"duplicates_{size}", results)
    if options.release:
        release = measure_release(options.release, options.run, meshes[:size], folder, stems)
        save(f"duplicates_{size}", results | {"release_0.2": release})


if __name__ == "__main__":
    main()
