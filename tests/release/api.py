"""The public names with their parameters, and the command's flags. Running this records them as this release's."""

import importlib
import inspect
import json
from pathlib import Path

import torsor_pyg
from torsor_pyg.cli._arguments import make_parser

# Release 0.N has the folder vN.
RECORD = Path(__file__).with_name(f"v{torsor_pyg.__version__.split('.')[1]}") / "api.json"
RELEASES = sorted(Path(__file__).parent.glob("v*"))
# Defaults that were changed on purpose. Each has its upgrade step in the changelog.
CHANGED = {"*outlier_angle=0.17453292519943295": "*outlier_angle=None"}
# What was taken out on purpose, with such a step too: a name's parameter, or with None the name itself.
DROPPED = {
    "inference.find_duplicates": "checkpoint",
    "torsor duplicates": "model",
    "torsor duplicates --accelerator": None,
}


def _parameters(function):
    """Keyword-only ones start with *, and optional ones end with their default."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "*...", "VAR_KEYWORD": "**..."}
    return [
        marks.get(p.kind.name, "")
        + p.name
        + ("" if p.default is p.empty else f"={getattr(p.default, '__name__', p.default)!r}")
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]


def _members(cls):
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("torsor_pyg"):
            for name in [*vars(base), *getattr(base, "__dataclass_fields__", ())]:
                if not name.startswith("_") and name not in ("extra_repr", "propagate", "edge_updater"):
                    member = getattr(cls, name, None)
                    yield name, _parameters(member) if inspect.isroutine(member) else []


def describe():
    api = {}
    for package in torsor_pyg._SUBPACKAGES.split():
        module = importlib.import_module(f"torsor_pyg.{package}")
        for name in module.__all__:
            api[f"{package}.{name}"] = _parameters(thing) if callable(thing := getattr(module, name)) else []
            api |= {
                f"{package}.{name}.{key}": value for key, value in (_members(thing) if inspect.isclass(thing) else ())
            }
    for command, parser in make_parser()._subparsers._group_actions[0].choices.items():
        api[f"torsor {command}"] = [a.dest + "=?" * (a.nargs == "?") for a in parser._get_positional_actions()]
        api |= {
            f"torsor {command} {flag}": [f"*{c}=?" for c in a.choices or ()]
            for a in parser._get_optional_actions()
            for flag in a.option_strings
            if flag.startswith("--")
        }
    return api


def breaks(old, new):
    """The names that a call written against ``old`` could trip on."""

    def compatible(before, after):
        before = [CHANGED.get(p, p) for p in before]
        ordered = [[p for p in side if not p.startswith("*")] for side in (before, after)]
        added = (p for p in after if p not in before)
        return (
            set(before) <= set(after)
            and ordered[1][: len(ordered[0])] == ordered[0]
            and all("=" in p or "..." in p for p in added)
        )

    old = {name: [p for p in old[name] if p != DROPPED.get(name)] for name in old if DROPPED.get(name, "") is not None}
    return [name for name, parameters in old.items() if name not in new or not compatible(parameters, new[name])]


if __name__ == "__main__":
    for folder in RELEASES:
        if broken := breaks(json.loads((folder / "api.json").read_text()), describe()):
            raise SystemExit(f"These would break code written for {folder.name}: {', '.join(broken)}")
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(describe().items())) + "\n}\n"
    )
