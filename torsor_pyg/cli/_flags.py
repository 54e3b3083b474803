"""The options that several commands share."""

from collections.abc import Callable

RUN = "a run folder, or its model.pt"
DEVICE = "cpu, cuda, or another device of torch's (default: auto, which is cuda where there is one)"
SKIP = "leave out the objects that cannot be read, and list them"
OBJECTS = "meshes, pictures or folders of one object's pictures, as the model takes, or folders with any number of them"
AXES = ["x", "y", "z", "-x", "-y", "-z"]
UP = "x, y or z: what is up in meshes other than glTF, where it is always y. A negative axis is written '--up=-y'"


def add_up(add: Callable[..., object], default: str = "as in training") -> None:
    add("--up", choices=AXES, metavar="AXIS", help=f"{UP} (default: {default})")


def add_rows(add: Callable[..., object]) -> None:
    """The options of the commands that run a model on files, and print rows."""
    add("--format", dest="form", choices=["table", "json", "csv"], help="(default: table)")
    add("--skip-bad", action="store_true", help=SKIP)
    add("--accelerator", help=DEVICE)
