"""The cache renders what has changed, and serves an object no views but its own."""

import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from torsor_pyg._files import replacing
from torsor_pyg.datasets import MeshMultiView, PhotoMultiView, _cache, _sources
from torsor_pyg.datasets._internal import fingerprints
from torsor_pyg.datasets._kinds import _meshes, _pictures

from ..pictures import photograph, save

fcntl = pytest.importorskip("fcntl")
resource = pytest.importorskip("resource")
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def root(shapes, tmp_path):
    for name in ("chair", "mug"):
        shutil.copytree(shapes / name, tmp_path / "tree" / name)
    return tmp_path / "tree"


@pytest.fixture
def rendered(monkeypatch):
    """The names of the meshes that have been read."""
    names = []
    read = _meshes.read_arrays
    monkeypatch.setattr(_meshes, "read_arrays", lambda path: names.append(path.name) or read(path))
    return names


def load(root, train=False, **options):
    return MeshMultiView(root, train, **{"num_views": 2, "image_size": 16, "log": False} | options)


def records(folder):
    return set(folder.rglob("*.record"))


def edit(path):
    """Change a mesh, but neither its size nor its time."""
    stat = path.stat()
    path.write_text(path.read_text().replace("0.", "1.", 9))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_only_the_object_that_was_added_or_changed_is_rendered(root, rendered):
    before = load(root, True)[3].image
    rendered.clear()
    shutil.copy(root / "mug/train/mug_train_000.off", root / "chair/train/a.off")
    assert torch.equal(load(root, True)[4].image, before)
    (root / "chair/train/chair_train_000.off").unlink()
    assert torch.equal(load(root, True)[3].image, before)
    edit(root / "chair/train/chair_train_003.off")
    assert not torch.equal(load(root, True)[3].image, before)
    assert rendered == ["a.off", "chair_train_003.off"]


def test_an_object_with_more_photographs_leaves_the_others_cached(root, tmp_path, monkeypatch):
    mesh = root / "mug/test/mug_test_000.off"
    photograph(mesh, tmp_path / "photos/mug/few", "images.txt", 2)
    PhotoMultiView(tmp_path / "photos", None)
    photograph(mesh, tmp_path / "photos/mug/many", "images.txt", 3)
    read = []
    real = _pictures.read_image
    monkeypatch.setattr(_pictures, "read_image", lambda path, *a, **k: read.append(path) or real(path, *a, **k))
    assert [data.num_nodes for data in PhotoMultiView(tmp_path / "photos", None)] == [2, 3]
    assert [path.parts[-3] for path in read] == ["many"] * 3


def test_a_damaged_record_or_a_new_version_is_rendered_again(root, rendered, monkeypatch):
    images = [data.image for data in load(root)]
    os.truncate(min(records(root)), 1000)
    assert all(torch.equal(data.image, image) for data, image in zip(load(root), images, strict=True))
    assert len(rendered) == 4 + 1
    monkeypatch.setattr(_cache, "VERSION", _cache.VERSION + 1)
    load(root)
    assert len(rendered) == 5 + 4


@pytest.fixture
def later(monkeypatch):
    """The files were written a while ago."""
    monkeypatch.setattr(_cache, "time", SimpleNamespace(time=lambda: time.time() + 60))


@pytest.fixture
def stopped_clock(monkeypatch):
    """Every file has the same times, as in an image of a disk."""
    stat = Path.stat

    def stopped(path, **options):
        times = dict.fromkeys(("st_atime_ns", "st_mtime_ns", "st_ctime_ns"), 0)
        return os.stat_result((*stat(path, **options)[:7], 0, 0, 0), times)

    monkeypatch.setattr(Path, "stat", stopped)


def test_folders_whose_names_sizes_and_times_agree_keep_their_own_views(root, tmp_path, stopped_clock):
    other = shutil.copytree(root, tmp_path / "other")
    edit(other / "chair/test/chair_test_000.off")
    expected = load(other, cache_dir=tmp_path / "alone")[0].image
    assert not torch.equal(load(root, cache_dir=tmp_path / "shared")[0].image, expected)
    assert torch.equal(load(other, cache_dir=tmp_path / "shared")[0].image, expected)
    root.rename(tmp_path / "away")
    assert torch.equal(load(other.rename(root), cache_dir=tmp_path / "shared")[0].image, expected)


def test_a_renamed_photograph_gets_its_new_pose(tmp_path):
    for azimuth in (0, 90):
        save(tmp_path / f"mug/one/a_{azimuth}.png", torch.full((1, 4, 4), 0.5))
    before = PhotoMultiView(tmp_path, None, angles="_{azimuth}", elevation=0)[0].edge_psi[0]
    (tmp_path / "mug/one/a_90.png").rename(tmp_path / "mug/one/a_180.png")
    after = PhotoMultiView(tmp_path, None, angles="_{azimuth}", elevation=0)[0].edge_psi[0]
    assert [round(float(turn.trace())) for turn in (before, after)] == [1, -1]


def test_untouched_files_are_not_read_again(root, later, monkeypatch):
    before = load(root)[0].image
    next(root.rglob("*.hashes")).write_text("[")
    load(root)
    with monkeypatch.context() as patch:
        patch.delattr(_sources.Source, "content")
        assert torch.equal(load(root)[0].image, before)
    edit(root / "chair/test/chair_test_000.off")
    assert not torch.equal(load(root)[0].image, before)


def test_a_file_that_changes_while_it_is_rendered_leaves_no_record(root, monkeypatch):
    read = _meshes.read_arrays
    monkeypatch.setattr(_meshes, "read_arrays", lambda path: edit(path) or read(path))
    with pytest.raises(ValueError, match=r"chair_test_000\.off changed while"):
        load(root)
    assert not records(root)


def test_a_moved_or_copied_tree_is_not_rendered_again(root, tmp_path, rendered, later):
    load(root)
    moved = root.rename(tmp_path / os.fsdecode(b"moved \xe2\x82\xac"))
    assert load(moved)[0].image.any()
    assert load(shutil.copytree(moved, tmp_path / "copied"))[0].image.any()
    assert len(rendered) == 4


def test_an_open_dataset_keeps_its_views_whatever_happens_to_the_files(root, tmp_path):
    expected = load(root, cache_dir=tmp_path / "alone")[-1].image
    dataset = load(root)
    edit(root / "mug/test/mug_test_001.off")
    assert not torch.equal(load(root)[-1].image, expected)
    assert torch.equal(dataset[-1].image, expected)


def test_a_disk_without_locks_serves(root, monkeypatch):
    def refuse(*arguments):
        calls.append(arguments)
        assert len(calls) < 3, "It keeps trying."
        raise OSError(errno.ENOLCK, "No locks available")

    calls = []
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert all(data.image.any() for _ in range(2) for data in load(root))


def test_a_build_that_is_killed_while_writing_resumes(root, rendered):
    def build():
        def die_halfway(descriptor):
            if len(records(root)) >= 2:
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = die_halfway
        load(root)

    process = fork.Process(target=build, daemon=True)
    process.start()
    process.join(60)
    assert list(root.rglob("*.partial"))
    finished = len(records(root))
    assert all(data.image.any() for data in load(root))
    assert len(rendered) == 4 - finished <= 2


def test_processes_that_build_at_once_agree(root, tmp_path):
    expected = torch.cat([data.image for data in load(root, None, cache_dir=tmp_path / "alone")])

    def build(train):
        dataset = load(root, train)
        assert train is not None or torch.equal(torch.cat([data.image for data in dataset]), expected)

    processes = [fork.Process(target=build, args=(train,), daemon=True) for train in (None, True, False, None)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(records(root)) == 16


def test_a_cache_that_cannot_be_written_to_still_serves(root, tmp_path, later, monkeypatch):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system")

    before = load(root)[0].image
    monkeypatch.setattr(_cache, "replacing", refuse)
    assert torch.equal(load(root.rename(tmp_path / "elsewhere"))[0].image, before)


@pytest.mark.slow
def test_many_records_and_datasets_need_few_open_files(root):
    script = """
import resource, sys
from torsor_pyg.datasets import MeshMultiView
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
datasets = [MeshMultiView(sys.argv[1], False, 1, image_size=8, seed=seed, log=False) for seed in range(40)]
print(sum(data.num_nodes for dataset in datasets for data in dataset))
"""
    result = subprocess.run([sys.executable, "-c", script, root], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "160", result.stderr


@contextmanager
def room_for(size):
    """The system cuts a write short at that size, and refuses the next, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


WRITERS = {
    "buffered": lambda file: file.write(bytes(2000)),
    "numpy": lambda file: np.save(file, np.zeros(50_000)),
    "torch": lambda file: torch.save({"weight": torch.zeros(50_000)}, file),
    "pillow": lambda file: Image.new("RGB", (200, 200)).save(file, "BMP"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_short_write_is_one_error_with_the_file_and_the_cause(tmp_path, write):
    path = tmp_path / "model.pt"
    path.write_text("old")
    with pytest.raises(OSError, match=r"model\.pt: File too large") as caught, room_for(1000), replacing(path) as file:
        write(file)
    assert caught.value.errno == errno.EFBIG
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
    with replacing(path) as file:
        write(file)
    assert path.stat().st_size >= 2000


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_disk_that_reports_late_is_named_too_and_other_errors_are_not_blamed_on_it(tmp_path, monkeypatch, code):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=f"a: {os.strerror(code)}. Free some space"), replacing(tmp_path / "a") as file:
        file.write(b"new")
    with pytest.raises(FileNotFoundError, match="absent"), replacing(tmp_path / "a") as file:
        file.write((tmp_path / "absent").read_bytes())
    assert not list(tmp_path.iterdir())


def test_a_replaced_file_keeps_its_permissions_and_the_link_to_it(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_full_disk_stops_a_build_with_the_cause(root):
    with pytest.raises(OSError, match=r"Cannot write .*processed.*File too large"), room_for(600):
        load(root)
    assert all(data.image.any() for data in load(root))


def test_fingerprints_follow_names_classes_and_bytes_alone(root, tmp_path):
    before = fingerprints(load(root))
    assert before[2][:2] == ("mug/test/mug_test_000.off", "mug")
    assert len({each.content for each in before}) == 4
    assert fingerprints(load(root)[[3, 1]]) == [before[3], before[1]]
    copied = shutil.copytree(root, tmp_path / "copied")
    (copied / before[0].name).touch()
    assert fingerprints(load(copied, seed=1)) == before

    edit(copied / before[1].name)
    assert [a == b for a, b in zip(fingerprints(load(copied)), before, strict=True)] == [True, False, True, True]
    for old, new in (("chair", "swap"), ("mug", "chair"), ("swap", "mug")):
        (root / old).rename(root / new)
    swapped = {each.content: each.class_name for each in fingerprints(load(root))}
    assert [swapped[each.content] for each in before] == ["mug", "mug", "chair", "chair"]
