"""Folder layouts, each with its answer written out."""

import re

import pytest
from PIL import Image

from torsor_pyg.datasets import MeshMultiView, PhotoMultiView
from torsor_pyg.datasets._find import find_objects
from torsor_pyg.datasets._kinds import MeshRecipe
from torsor_pyg.datasets._tree import has_test_folder, read_loose_tree, read_tree

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def expand(text):
    """Names with spaces between them, and a shell's braces."""
    if not (found := re.search(r"\S*?\{([^{}]*)\}\S*", text)):
        return text.split()
    word = found[0]
    spelled = [word.replace(f"{{{found[1]}}}", choice, 1) for choice in found[1].split(",")]
    return expand(text.replace(word, " ".join(spelled), 1))


def lay_out(root, files):
    """``a>b`` makes ``a`` a link to the folder ``b``."""
    for name in expand(files):
        name, _, target = name.partition(">")
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if target:
            path.symlink_to(root / target)
        elif path.suffix in (".png", ".jpg"):
            Image.new("L", (4, 4), 99).save(path)
        else:
            path.write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")


def read(root, train, reader=read_tree):
    """Each object as its class, a colon and its file's stem."""
    tree = reader(root, find_objects(root).sources, train)
    return [f"{tree.classes[label]}:{each.path.stem}" for each, label in zip(tree.sources, tree.labels, strict=True)]


@pytest.mark.parametrize(
    ("files", "training", "test"),
    [
        ("{cat,dog}/{train/a,test/b}.off", "cat:a dog:a", "cat:b dog:b"),
        ("train/{cat,dog}/a.off test/{cat,dog}/b.off", "cat:a dog:a", "cat:b dog:b"),
        ("Training/{cat,dog}/a.off test_set/{cat,dog}/b.off", "cat:a dog:a", "cat:b dog:b"),
        ("zip/v1/{cat,dog}/{train/a,test/b}.off", "cat:a dog:a", "cat:b dog:b"),
        ("zip/train/{cat,dog}/a.off zip/test/{cat,dog}/b.off", "cat:a dog:a", "cat:b dog:b"),
        ("{cat,dog}/{train/x/y/a,test/z/b}.off", "cat:a dog:a", "cat:b dog:b"),
        ("cat/{train/a,test/b}.off", "cat:a", "cat:b"),
        ("{bus,train}/{train/a,test/b}.off", "bus:a train:a", "bus:b train:b"),
        ("train/{bus,train}/a.off test/{bus,train}/b.off", "bus:a train:a", "bus:b train:b"),
        # By sha256sum, the name c.off comes before a.off and b.off.
        ("{bus,train}/{a,b,c}.off", "bus:a bus:b train:a train:b", "bus:c train:c"),
        ("{cat,dog}/{x/a,x/b,y/c}.off", "cat:a cat:b dog:a dog:b", "cat:c dog:c"),
        ("{cat,dog}/{train/1/2/3/4/5/6/7/8/9/10/11/12/a,test/b}.off", "cat:a dog:a", "cat:b dog:b"),
        ("{cat,dog}/{train/x/a,test/b}.off cat/train/again>cat/train/x", "cat:a dog:a", "cat:b dog:b"),
        ("cat/{train/a,test/b}.off cat/train/loop>cat cat/test/up>..", "cat:a", "cat:b"),
        (".all/{1/a,2/b}.off cat/train>.all/1 cat/test>.all/2", "cat:a", "cat:b"),
    ],
)
def test_a_documented_layout_gives_its_classes_and_splits(files, training, test, tmp_path):
    lay_out(tmp_path / "root", files)
    lay_out(tmp_path, "outside/z.off")
    assert read(tmp_path / "root", True) == training.split()
    assert read(tmp_path / "root", False) == test.split()
    assert sorted(read(tmp_path / "root", None)) == sorted(f"{training} {test}".split())


@pytest.mark.parametrize(
    "files",
    [
        "{cat,dog}/{train/a,test/b,val/c}.off",
        "{cat,dog}/{train/a,test/b,c}.off",
        "train/{cat,dog}/a.off test/{cat,dog}/b.off eval/{cat,dog}/c.off",
        "{cat,dog}/{train/a,test/b}.off {c,d}.off",
    ],
)
def test_objects_outside_the_splits_are_counted(files, tmp_path):
    lay_out(tmp_path, files)
    with pytest.warns(UserWarning, match=r"Skipped 2 objects outside .*c\.off"):
        assert read(tmp_path, True) == ["cat:a", "dog:a"]


def test_a_third_folder_beside_the_splits_is_no_class(tmp_path):
    lay_out(tmp_path, "{train,test,eval}/{cat,dog}/a.off")
    with pytest.warns(UserWarning, match="Skipped 2 objects"):
        assert read(tmp_path, None) == ["cat:a", "cat:a", "dog:a", "dog:a"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("{train,eval}/{chair,table}/{a,b}.off", "train is a split or a class, since it lies beside eval"),
        ("train/{chair,table}/a.off unseen/b.off", "train is a split or a class, since it lies beside unseen"),
        ("{fit,test}/{chair,table}/a.off", "test is a split or a class, since it lies beside fit"),
        ("{cat,dog,val}/{a,b}.off", "val is a split or a class, since it lies beside cat, dog"),
        ("{one,two}/{cat,dog}/{train,test}/a.off", "several datasets: .*one, .*two"),
        ("{one,two}/zip/{cat,dog}/{train,test}/a.off", "several datasets: .*one, .*two"),
        ("{a,b}.off", "no class folder"),
        ("{train,test}/a.off", "no class folder"),
        ("cat/train/a.off cat/test>cat/train", r"train.a\.off and .*test.a\.off are one object"),
        ("cat/{a,b}.off kitten>cat", r"cat.a\.off and .*kitten.a\.off are one object"),
        ("{cat,dog}/{train,test}/{front,back}.png", "test is named as a split, but a folder of pictures"),
    ],
)
@pytest.mark.parametrize("train", [True, None])
def test_an_unclear_layout_is_refused_by_name(files, cause, train, tmp_path):
    lay_out(tmp_path, files)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, train)


@pytest.mark.parametrize(
    ("files", "training", "test"),
    [
        ("a.off x/y/b.off test/c.off", ":a :b", ":c"),
        ("a.off x/y/b.off x/y/test/c.off", ":a :b", ":c"),
        ("{x,y}/z/a.off x/z/test/b.off", ":a :a", ":b"),
        ("{cat,dog}/{train/a,test/b}.off", "cat:a dog:a", "cat:b dog:b"),
        ("x/a.off y>x test/b.off", ":a", ":b"),
    ],
)
def test_without_classes_every_test_folder_counts(files, training, test, tmp_path):
    lay_out(tmp_path, files)
    assert read(tmp_path, True, read_loose_tree) == training.split()
    assert read(tmp_path, False, read_loose_tree) == test.split()
    assert has_test_folder(tmp_path, find_objects(tmp_path).sources)


def test_a_linked_folder_is_read_once_under_its_own_name(tmp_path):
    lay_out(tmp_path, "cat/real/a.off cat/alias>cat/real")
    lay_out(tmp_path, "dog/b.off")
    expected = [tmp_path / "cat/real/a.off", tmp_path / "dog/b.off"]
    assert MeshMultiView(tmp_path, None, 1, log=False).paths == expected
    assert [each.path for each in MeshRecipe().select(find_objects(tmp_path).sources, queries=True)] == expected


@pytest.mark.parametrize(
    ("files", "kind", "objects"),
    [
        ("a/{m.off,skin1.png,normals/n.png} .hidden/m.off __MACOSX/m.off a/._m.off", "meshes", "a/m.off"),
        ("a/{v1,v2,v10,w1,cover}.png a/notes.txt", "rendered", "a/v1.png a/w1.png"),
        ("a/{v1,v2}.png a/masks/{v1,v2}.png", "rendered", "a/v1.png"),
        ("a/{front,back}.png b/images/top.png", "photos", "a b"),
        ("a/{transforms.json,cloud.off,inner/transforms.json} b/sparse/0/images.bin", "photos", "a b"),
    ],
)
def test_a_folder_of_mixed_files_has_one_kind(files, kind, objects, tmp_path):
    lay_out(tmp_path, files)
    found = find_objects(tmp_path)
    assert found.kind.kind == kind
    assert [source.path for source in found.sources] == [tmp_path / name for name in objects.split()]


@pytest.mark.parametrize(
    ("files", "objects"),
    [
        ("props/{cup,label,mask}/{a,b}.png props/preview.jpg", "props/cup props/label props/mask"),
        ("props/{label,mask}/images/{a,b}.png props/preview.jpg", "props/label props/mask"),
        ("props/{frame,mask}/{a,b}.png", "props/frame props/mask"),
        ("props/cup/{a,b,masks/a,masks/b,depth_maps/a_z}.png", "props/cup"),
        ("props/cup/{images,images_2,labels,depth/left}/{a,b}.png", "props/cup"),
        ("props/cup/{rgb,masks}/{a,b}.png", "props/cup/rgb"),
    ],
)
def test_a_folder_named_mask_is_an_object_unless_it_has_photographs_to_mask(files, objects, tmp_path):
    lay_out(tmp_path, f"{files} toys/car/{{a,b}}.png")
    with pytest.warns(UserWarning, match="lack a pose"):
        dataset = PhotoMultiView(tmp_path, None, unposed=True, log=False)
    assert dataset.paths == [tmp_path / name for name in [*objects.split(), "toys/car"]]
    assert {data.num_nodes for data in dataset} == {2}


@pytest.mark.parametrize(
    ("inner", "cause"),
    [("depth", "depth is an object, or belongs to the pictures beside it"), ("extra", "cup are an object, or .*extra")],
)
def test_a_folder_that_may_be_either_is_refused(inner, cause, tmp_path):
    lay_out(tmp_path, f"props/cup/{{a,b,{inner}/x,{inner}/y}}.png")
    with pytest.raises(ValueError, match=cause):
        PhotoMultiView(tmp_path, None, unposed=True)


def test_previews_beside_objects_are_counted(tmp_path):
    lay_out(tmp_path, "props/{cup,mask}.jpg props/{cup,mask}/{a,b,c}.png")
    with pytest.warns(UserWarning, match="Skipped 2 pictures that lie beside|lack a pose") as caught:
        assert len(PhotoMultiView(tmp_path, None, unposed=True, log=False)) == 2
    assert len(caught) == 2
