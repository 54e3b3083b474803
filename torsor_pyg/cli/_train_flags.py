"""The options of ``torsor train``, by task. Each sets the task's setting of its name. Nothing here waits for torch."""

import argparse
import ast
from collections.abc import Callable
from typing import Any

from ._flags import add_up

CACHE = "where the prepared data is kept, instead of ROOT/processed"


class _ModelNames(tuple[str, ...]):
    """The library's models, for the help, which cannot wait for torch. Any name passes, for `TrainConfig` to check."""

    def __contains__(self, name: object) -> bool:
        return True


def _model_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, as in lift_channels=8, not {text!r}")
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name.replace("-", "_"), value


def add_train_flags(parser: argparse.ArgumentParser) -> None:
    flags: dict[str, str] = {}  # By the setting, so that an error can name the option.
    parser.set_defaults(flags=flags)

    def group(title: str, description: str | None = None) -> Callable[..., None]:
        add = parser.add_argument_group(title, description).add_argument
        return lambda flag, **options: flags.update({add(flag, **options).dest: flag})

    parser.add_argument("root", metavar="ROOT", help="the folder of data, as the task takes it")

    add = group("every task", "The defaults are those for views. Another task may have its own.")
    add("--out", metavar="RUN", help="the run folder, where an unfinished run resumes (default: a free one in runs/)")
    add("--cache-dir", help=CACHE)
    add("--epochs", type=int, help="0 saves a pretrained encoder's model untrained (default: 40)")
    add("--minutes", type=float, help="train for that much CPU time, over all cores, in place of a number of epochs")
    add("--batch-size", type=int, help="over all processes together (default: 32)")
    add("--lr", type=float, help="the peak learning rate (default: 0.02)")
    add("--validation", type=float, help="the share of the training objects that is held out (default: 0.1)")
    add("--no-test", dest="test", action="store_false", help="leave the test split alone, as when tuning")
    add("--seed", type=int, help="(default: 0)")
    add("--precision", choices=["32-true", "bf16-mixed", "16-mixed"], help="(default: 32-true)")
    add("--accelerator", help="cpu, cuda, cuda:1, or another of Lightning's (default: auto)")
    add("--compile", action="store_true", help="compile the step and, on a GPU, replay it as a CUDA graph")

    add = group("naming classes, the default", "ROOT has a folder for each, of meshes or of pictures.")
    add("--download", choices=["10", "40"], help="use that ModelNet in ROOT, and download it if it is not there")
    add("--cell-loss", type=float, help="the weight of asking each cell for the class (default: 1.0)")
    add("--frustration", type=float, help="the weight of the frustration loss (default: 0.0)")
    add("--triplet", type=float, help="the weight of the aligned triplet loss (default: 0.0)")

    add = group("orientation and retrieval", "ROOT is any folder of such objects.")
    add("--orient", action="store_true", help="learn to stand objects upright, from some that all stand the same way")
    add("--no-labels", dest="labels", action="store_false", help="learn to retrieve, from the objects' views alone")

    add = group("the model, for any task on views")
    add("--model", choices=_ModelNames(["torsor", "mvcnn", "emvn"]), help="(default: torsor)")
    add(
        "--model-option",
        dest="model_options",
        metavar="NAME=VALUE",
        type=_model_option,
        action="append",
        help="an argument of the model that has no flag, such as lift_channels=8; `torsor info` lists them",
    )
    add("--ignore-poses", dest="use_poses", action="store_false", help="the control: every potential is the identity")
    add("--aggr", choices=["mean", "max"], help="MVCNN's pooling (default: mean)")
    add("--hidden-channels", type=int, help="(default: 64)")
    add("--num-layers", type=int, help="(default: 3)")
    add(
        "--encoder",
        type=lambda name: None if name == "none" else name,
        help="resnet-18, dinov2-small, another of those families, or none for a small CNN (default: for pictures a "
        "frozen dinov2-small, which needs the pretrained extra; otherwise none)",
    )
    add("--freeze-encoder", action="store_true", help="keep its weights, and cache its feature maps")
    add("--quarter-turns", action="store_true", help="be exactly invariant to quarter turns of each camera")

    add = group("the views")
    add("--views", type=int, help="views of a validation or test object (default: 12, or all of the rig's)")
    add("--step-views", type=int, help="views of an object in a training step, in place of 3 to 6")
    add("--stored-views", type=int, help="views of each training object to draw from (default: 48)")
    add(
        "--stretch",
        type=float,
        help="share the stored views out among copies of each training mesh, stretched along its axes by up to this "
        "share, from 0 to 4; try 0.25 with --stored-views 144 (default: 0.0)",
    )
    add(
        "--rig",
        help="random (for meshes, the default), ring, icosahedron (12), icosahedral (60), rotationnet (20) or "
        "dodecahedron (20, not in RotationNet's order)",
    )
    add("--aligned", dest="rotated", action="store_false", help="keep the meshes standing as the files have them")
    add_up(add, "z")
    add("--image-size", type=int, help="(default: 32, or 112 for pictures with a pretrained encoder)")
    add("--mode", help="for meshes depth (the default), shaded or both; for pictures rgb (the default) or gray")
    add("--neighbors", type=int, help="join each view to that many nearest, instead of to all")

    add = group("views that are pictures")
    add(
        "--angles",
        metavar="PATTERN",
        help="how the names end that give their camera's angles, as in '{polar}-{azimuth}', '{azimuth}_{elevation}' or "
        "'_{azimuth}'",
    )
    add("--elevation", type=float, metavar="DEGREES", help="of a ring, otherwise 30, or for --angles that give none")
    add(
        "--direction",
        choices=["anticlockwise", "clockwise"],
        help="the camera's way round, seen from above, as a ring's numbers or the names' azimuths rise",
    )
    add("--no-masks", dest="masks", action="store_false", help="keep whole pictures, with their backgrounds")
    add("--skip-unposed", dest="unposed", action="store_false", help="leave out the pictures that have no pose")
    add("--augmented-copies", type=int, help="of each training picture, with other framing and colours (default: 1)")

    add = group(
        "judging the edges of pose graphs",
        "ROOT holds g2o files whose vertex lines are the truth, unless --no-labels. Folders named test are held out. "
        "It trains for 5 minutes of CPU time.",
    )
    add("--sync", action="store_true", help="learn which edges to trust, for `torsor sync FILE --model RUN`")
    add("--scores", action="store_true", help="also read the information matrices, as your matcher's confidence")

    add = group(
        "segmenting surfaces",
        "ROOT has meshes or clouds, each with a text file of labels beside it or a PLY property named label. This also "
        "takes --hidden-channels, --num-layers and --stretch. It trains for 5 minutes, on one surface a step.",
    )
    add("--segment", action="store_true", help="learn to label the vertices, faces or edges of surfaces")
    add("--modes", type=int, help="of each surface; more see finer parts, and take longer (default: 96)")
    add("--jitter", type=float, help="how much a training shape's cues are changed at random, from 0 to 1")
    add("--step-vertices", type=int, help="a step sees about so many vertices of a larger surface (default: 2048)")
