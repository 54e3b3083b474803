import multiprocessing
import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg.cli._commands import retrieve
from torsor_pyg.inference import Checkpoint, Index
from torsor_pyg.models import MVCNN

V1 = Path(__file__).parents[1] / "release" / "v1"


@pytest.fixture
def checkpoint():
    return Checkpoint(MVCNN(2, num_layers=1).eval(), ["a", "b"], {"num_views": 2})


@pytest.fixture
def folder(shapes, tmp_path):
    return Path(shutil.copytree(shapes / "stairs", tmp_path / "stairs"))


def assert_same(index, other):
    assert sorted(index.paths) == sorted(other.paths) and index.hashes == other.hashes
    torch.testing.assert_close(index.descriptors, other.descriptors[list(map(other.paths.index, index.paths))])


def test_only_new_and_changed_objects_are_described(checkpoint, folder, shapes, tmp_path):
    Index.build(checkpoint, folder / "train").save(tmp_path / "a.index")
    index = Index.load(tmp_path / "a.index")
    changed = shutil.copy(shapes / "mug/test/mug_test_000.off", folder / "train/stairs_train_002.off")
    (folder / "train/stairs_train_003.off").touch()
    assert index.add(folder) == [*sorted(folder.glob("test/*")), changed]
    assert_same(index, Index.build(checkpoint, folder))
    assert index.add(folder / "test/../train") == [] and len(index.paths) == 8


def test_an_error_changes_nothing_and_a_skipped_object_leaves_no_stale_row(checkpoint, folder):
    index = Index.build(checkpoint, folder / "train")
    before = list(index.paths)
    before[0].write_text("OFF")
    with pytest.raises(ValueError, match="skip-bad"):
        index.add(folder)
    with pytest.raises(ValueError, match="no object at or below"):
        index.remove([before[1], folder / "tra"])
    assert index.paths == before and len(index.descriptors) == 6
    with pytest.warns(UserWarning, match="Skipped"):
        assert index.add(folder / "train", skip_bad=True) == []
    assert index.paths == before[1:]


def test_the_command_edits_a_saved_index_in_place(checkpoint, folder, tmp_path, capsys):
    Index.build(checkpoint, folder / "train").save(path := tmp_path / "a.index")
    shutil.rmtree(folder / "train")
    assert cli.main(["retrieve", str(path), "--remove", str(folder / "train"), "--add", str(folder / "test")]) == 0
    assert "(2 new or changed, 6 removed)" in capsys.readouterr().out
    assert_same(Index.load(path), Index.build(checkpoint, folder))
    assert cli.main(["retrieve", str(path), "--remove", str(folder), "--query", str(folder / "test")]) == 0
    assert capsys.readouterr().out.split() == ["query", "rank", "object", "similarity"]


def test_an_edit_in_place_goes_on_top_of_one_that_was_saved_meanwhile(checkpoint, folder, tmp_path, monkeypatch):
    first, second, third = sorted(folder.glob("train/*"))[:3]
    Index.build(checkpoint, first).save(path := tmp_path / "a.index")
    theirs = Index.load(path)
    stale = Index.load(path)
    theirs.add(second)
    save = Index.save

    def save_after_theirs(index, path):
        monkeypatch.undo()
        save(theirs, path)
        save(index, path)

    monkeypatch.setattr(Index, "save", save_after_theirs)
    assert cli.main(["retrieve", str(path), "--add", str(third)]) == 0
    with pytest.raises(ValueError, match=r"changed .* meanwhile"):
        stale.save(path)
    assert Index.load(path).paths == [first, second, third]


@pytest.mark.slow
def test_commands_that_add_at_once_lose_nothing(checkpoint, folder, tmp_path, monkeypatch):
    first, *others = sorted(folder.glob("train/*"))[:4]
    Index.build(checkpoint, first).save(path := tmp_path / "a.index")
    save = torch.save
    monkeypatch.setattr(torch, "save", lambda *arguments: time.sleep(0.3) or save(*arguments))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda other: retrieve(str(path), add=[str(other)]), others))
    assert sorted(Index.load(path).paths) == [first, *others] and not list(tmp_path.glob(".*"))


def test_an_empty_path_or_a_bad_query_leaves_the_index_as_it_was(checkpoint, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Index.build(checkpoint, folder).save(path := tmp_path / "a.index")
    before = path.read_bytes()
    (tmp_path / "bad.off").write_text("OFF")
    for flags, cause in ((["--remove", ""], "empty"), (["--remove", "stairs/test", "--query", "bad.off"], "bad.off")):
        assert cli.main(["retrieve", "a.index", *flags]) == 1
        assert cause in capsys.readouterr().err and path.read_bytes() == before
    with pytest.raises(ValueError, match="empty"):
        Index.load(path).remove("")


def test_saving_follows_a_link_and_keeps_the_mode(checkpoint, folder, tmp_path):
    Index.build(checkpoint, folder / "test").save(path := tmp_path / "a.index")
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    assert cli.main(["retrieve", str(tmp_path / "link"), "--add", str(folder)]) == 0
    assert (
        (tmp_path / "link").is_symlink() and len(Index.load(path).paths) == 8 and path.stat().st_mode & 0o777 == 0o600
    )


def test_damaged_descriptors_are_noticed(checkpoint, folder, tmp_path):
    index = Index.build(checkpoint, folder / "test")
    index.save(path := tmp_path / "a.index")
    stored = torch.load(path)
    content = bytearray(path.read_bytes())
    content[content.index(index.descriptors.numpy().tobytes())] ^= 1  # The last bit of one number.
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        Index.load(path)
    for descriptors in (index.descriptors * torch.nan, index.descriptors * 2, index.descriptors[:1]):
        torch.save(stored | {"descriptors": descriptors}, path)
        with pytest.raises(ValueError, match="damaged"):
            Index.load(path)


@pytest.mark.slow
def test_a_name_that_starts_with_a_tilde_is_a_name(checkpoint, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(folder))
    shutil.copy(folder / "test/stairs_test_000.off", "~draft.off")
    Index.build(checkpoint, "~/test").save("~a.index")
    assert cli.main(["retrieve", "~a.index", "--query", "~draft.off", "--top", "1", "--align"]) == 0
    assert cli.main(["orient", str(V1.with_name("v2") / "upright"), "./~draft.off", "--out", "~turned"]) == 0
    assert capsys.readouterr().out.count("~draft.off") == 2 and Path("~turned/~draft.off").exists()


def test_the_first_releases_index_grows(tmp_path):
    index = Index.load(V1 / "shapes.index")
    old = index.descriptors
    index.add(V1 / "query.off")
    index.save(path := tmp_path / "a.index")
    assert torch.load(path)["version"] == 3 and torch.equal(Index.load(path).descriptors[:-1], old)
    assert Index.load(path).search(V1 / "query.off", 1) == {V1 / "query.off": {V1 / "query.off": pytest.approx(1)}}


def _as_torchrun_would(arguments, rank, port):
    os.environ.update(TORCHELASTIC_RUN_ID="a", RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    seen = []
    torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: seen.append(inputs[0].num_graphs) if isinstance(module, MVCNN) else None
    )
    status = cli.main(arguments)
    os._exit(status or 10 + sum(seen))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("damaged", [False, True])
def test_two_processes_describe_half_each_and_fail_together(damaged, checkpoint, folder, tmp_path):
    whole = Index.build(checkpoint, folder)
    checkpoint.save(tmp_path / "model.pt")
    if damaged:
        whole.paths[1].write_text("OFF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = tmp_path / "a.index"
    arguments = ["retrieve", str(tmp_path), str(folder), "--save-index", str(path), "--accelerator", "cpu"]
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=_as_torchrun_would, args=(arguments, rank, port)) for rank in (0, 1)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    assert [child.exitcode for child in children] == ([1, 1] if damaged else [14, 14])
    if not damaged:
        assert Index.load(path).paths == whole.paths
        assert_same(Index.load(path), whole)
    assert path.exists() != damaged
