"""The command line. An option that is left out is not passed on, so defaults live with the code that uses them."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from .. import __version__
from . import _commands
from ._duplicates import add_duplicates_flags, duplicates
from ._flags import DEVICE, OBJECTS, RUN, add_rows, add_up
from ._orient import add_orient_flags, orient
from ._segment import segment
from ._train_flags import CACHE, add_train_flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message == "argument --up: expected one argument":
            message += ". A negative axis is written --up=-y"
        self.exit(2, f"torsor: error: {message}. See `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="torsor", description="Recognize, search and orient 3D objects from their views, and synchronize poses."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Callable[..., None]) -> argparse.ArgumentParser:
        settings: dict[str, Any] = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}
        sub = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__, **settings)
        sub.set_defaults(command=run)
        return sub

    add = command(_commands.demo).add_argument
    add("--out", help="a new folder for the shapes, runs and pictures (default: runs/demo, numbered if taken)")
    add("--seed", type=int, help="the seed of the shapes and the weights (default: 0)")

    add_train_flags(command(_commands.train))

    add = command(_commands.evaluate).add_argument
    add("run", metavar="RUN", help=RUN)
    add("root", metavar="ROOT", nargs="?", help="the data, if not the folder that the run was trained on")
    add("--views", type=int, help="views of each object, if not as many as in the run")
    add("--plot", metavar="PICTURE", help="draw the confusion matrix")
    add_up(add)
    add("--cache-dir", help=CACHE)
    add("--accelerator", help=DEVICE)

    add = command(_commands.predict).add_argument
    add("run", metavar="RUN", help=RUN)
    add("paths", metavar="PATH", nargs="+", help=OBJECTS)
    add("--top", type=int, help="how many classes to give for each object (default: 3)")
    add_up(add)
    add_rows(add)

    add = command(_commands.retrieve).add_argument
    add("model", metavar="RUN_OR_INDEX", help=f"{RUN}; or a saved index, with no FOLDER")
    add("folder", metavar="FOLDER", nargs="?", help="the objects to search among")
    add("--query", dest="queries", metavar="PATH", nargs="+", action="extend", help=OBJECTS)
    add("--top", type=int, help="how many objects to give for each query (default: 5)")
    add("--save-index", metavar="FILE", help="keep the index, with its model, for later queries")
    add("--add", metavar="PATH", nargs="+", action="extend", help="put new and changed objects into the index")
    add("--remove", metavar="PATH", nargs="+", action="extend", help="take objects, or folders of them, out of it")
    add("--align", action="store_true", help="give the rotation that lays the query on each match, for meshes")
    add("--plot", metavar="PICTURE", help="draw the queries and their matches as a contact sheet")
    add_up(add)
    add_rows(add)

    add_orient_flags(command(orient).add_argument)

    add = command(segment).add_argument
    add("run", metavar="RUN", help=f"{RUN}, from `torsor train --segment`")
    add("paths", metavar="PATH", nargs="+", help="meshes or point clouds, or folders with any number of them")
    add("--out", metavar="FOLDER", help="a new folder for PLY copies, with a colour and a label on each vertex")
    add("--plot", metavar="PICTURE", help="draw the first 12, coloured by part")
    add_up(add, "each is drawn standing on its long axis")
    add_rows(add)

    add_duplicates_flags(command(duplicates).add_argument)

    add = command(_commands.sync).add_argument
    add("file", metavar="FILE", help="a pose graph of g2o, TORO or iSAM")
    add("--out", metavar="FILE", help="write the graph as g2o, with the new poses and the rejected edges as comments")
    add("--plot", metavar="PICTURE", help="draw the map, with the kept edges coloured by residual")
    for flag, effect in (
        ("--joint", "solve for rotations and positions together"),
        ("--weights", "use the file's information matrices"),
        ("--robust", "reject outliers"),
        ("--trust-odometry", "judge only the closures, and steps that stand out or that triangles contradict"),
    ):
        add(flag, action=argparse.BooleanOptionalAction, help=f"{effect} (default: yes)")
    add("--outlier-angle", type=float, metavar="DEGREES", help="reject edges that miss by more (default: by the noise)")
    add("--outlier-distance", type=float, metavar="LENGTH", help="the same for positions, in the file's unit")
    add("--model", metavar="RUN", help="weigh the edges with a model from `torsor train --sync`")
    add("--worst", type=int, help="how many of the worst edges to list (default: 5)")

    add = command(_commands.info).add_argument
    add("run", metavar="RUN", nargs="?", help=RUN)
    add("--plot", metavar="PICTURE", help="draw the run's learning curves")
    return parser
