"""The cache renders what has changed, and deletes what nobody can use."""

import errno
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

from torsor_pyg.datasets import MeshMultiView, PhotoMultiView, _cache, fingerprints
from torsor_pyg.datasets._kinds import _meshes, _pictures
from torsor_pyg.io import replacing

from ..pictures import photograph

resource = pytest.importorskip("resource")
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module", autouse=True)
def _compiled(shapes, tmp_path_factory):
    """Numba's compiler leaves its callers in reference cycles, so the first dataset holds its records for longer."""
    load(shapes, cache_dir=tmp_path_factory.mktemp("first"))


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
    assert len(records(root)) == 12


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

    PhotoMultiView(tmp_path / "photos", None, 1)
    assert len(records(tmp_path / "photos")) == 4  # Taking fewer pictures does not make the others stale.


def test_a_damaged_record_or_a_new_version_is_rendered_again(root, rendered, monkeypatch):
    images = [data.image for data in load(root)]
    os.truncate(min(records(root)), 1000)
    next(root.rglob("*.tree")).write_text("{")
    assert all(torch.equal(data.image, image) for data, image in zip(load(root), images, strict=True))
    assert len(rendered) == 4 + 1
    monkeypatch.setattr(_cache, "VERSION", _cache.VERSION + 1)
    load(root)
    assert len(rendered) == 5 + 4


def test_stale_records_go_under_every_setting_and_nothing_else_does(root, tmp_path, rendered):
    cache = tmp_path / "elsewhere/cache"
    other = shutil.copytree(root, tmp_path / "other")
    uses = [(root, False, 0), (root, False, 1), (root, True, 0), (other, False, 0)]
    for tree, train, seed in uses:
        load(tree, train, seed=seed, cache_dir=cache)
    setting = min(records(cache)).parent
    foreign = [cache / "a.record", setting / "notes.txt", setting / "mine.record", setting.parent / "claims/my.lock"]
    for path in foreign:
        path.write_text("mine")

    edit(root / "mug/test/mug_test_000.off")
    (root / "mug/train/mug_train_000.off").unlink()
    load(root, cache_dir=cache)
    assert len(records(cache) - set(foreign)) == 4 + 3 + 11 + 4
    assert all(path.read_text() == "mine" for path in foreign)
    rendered.clear()
    for tree, train, seed in uses:
        load(tree, train, seed=seed, cache_dir=cache)
    assert rendered == ["mug_test_000.off"]


def test_a_tree_moves_with_its_cache_and_a_copy_drops_the_originals_records(root, tmp_path, rendered):
    load(root)
    moved = root.rename(tmp_path / os.fsdecode(b"moved \xe2\x82\xac"))
    assert load(moved)[0].image.any()
    assert len(rendered) == 4
    copied = shutil.copytree(moved, tmp_path / "copied")
    load(copied)
    assert len(records(copied)) == 4


@pytest.mark.parametrize("keep", [lambda dataset: dataset[1:], lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_live_dataset_keeps_its_views_until_it_goes(root, keep):
    before = load(root)[-1].image
    alive = keep(load(root))
    (root / "mug/test/mug_test_001.off").unlink()
    assert len(load(root)) == 3
    assert len(records(root)) == 4
    assert torch.equal(alive[-1].image, before)
    del alive
    load(root)
    assert len(records(root)) == 3


def test_another_process_keeps_its_views_until_it_is_killed(root):
    ours, theirs = fork.Pipe()
    dataset = load(root)

    def serve():
        theirs.send(float(dataset[0].image.sum()))
        theirs.recv()

    process = fork.Process(target=serve, daemon=True)
    process.start()
    assert ours.poll(60)
    dataset = None
    (root / "mug/test/mug_test_001.off").unlink()
    load(root)
    assert len(records(root)) == 4
    process.kill()
    process.join()
    load(root)
    assert len(records(root)) == 3
    assert {path.suffix for path in root.rglob("claims/*") if path.name != "edit.lock"} == {".tree"}


def test_a_build_that_is_killed_while_writing_resumes_and_leaves_nothing_behind(root, rendered):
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
    assert not list(root.rglob("*.partial"))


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


def test_a_cache_that_cannot_be_written_to_still_serves(root, monkeypatch):
    def refuse(claims):
        raise OSError(errno.EROFS, "Read-only file system")

    before = load(root)[0].image
    monkeypatch.setattr(_cache.Claims, "lock", refuse)
    assert torch.equal(load(root)[0].image, before)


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
