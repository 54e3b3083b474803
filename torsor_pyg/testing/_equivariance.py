"""The test of gauge equivariance."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._graphs import Potential, Types
from .._options import check_count, choose
from .._precision import cast_like, in_float64
from ..groups._internal import embed, refine
from ..reps import Rep, RepLike
from ..reps._internal import check_features
from ..transforms import RandomGauge

Level = Literal["node", "edge", "graph"]


def assert_gauge_equivariant(
    function: Callable[..., Any],
    data: Data,
    irreps_out: RepLike | Sequence[RepLike | None] | None = None,
    *,
    per: Level = "node",
    irreps: Types = None,
    trials: int = 3,
    rtol: float | None = None,
) -> None:
    """Assert that a change of every node's frame turns the output as its type says, and changes nothing else.

    A module is tested as a float64 copy, in the mode it is in, and any other function in the data's dtype. Every call
    sees the same random numbers, so dropout may stay on. Neither the arguments nor torch's seed are changed.

    Args:
        function: If its first parameter is named after an attribute of the data, as in ``(x, edge_index, edge_psi)``,
            it gets each attribute that it names. Otherwise it gets the data.
        data: A graph or a batch, with its features' types declared. A potential that is not flat tests more.
        irreps_out: The type of the output, or None if that is invariant. For a tuple of outputs, a list of those.
        per: Whether a typed output has a row per ``"node"``, per ``"edge"`` (in its target's frame), or per
            ``"graph"`` (in its first node's frame).
        irreps: As for `RandomGauge`.
        trials: How many gauges are drawn.
        rtol: The relative error accepted in each channel. The default is 1e-9 in float64, and 1e-4 in float32.

    Raises:
        AssertionError: An output is not equivariant, is not finite, or is zero, which would prove nothing.
    """
    choose("per", per, Level)
    check_count("trials", trials)
    potential, data = Potential.of(data), copy.copy(data)
    data.pop("gauge", None)
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)
        if potential.psi.is_mps:  # Apple's GPU has no float64.
            function.cpu()
            data.cpu()
        function.double()
        data.apply(lambda value: value.double() if value.is_floating_point() else value)
    # Rounding in the data is not the function's fault.
    data.edge_psi = cast_like(refine(potential.group, in_float64(data.edge_psi.detach())), data.edge_psi)

    with torch.random.fork_rng(), torch.no_grad():
        gauged = [RandomGauge(irreps)(data) for _ in range(trials)]
        outputs = _call(function, data)
        types = irreps_out if type(irreps_out) in (list, tuple) else [irreps_out] * len(outputs)
        if len(types) != len(outputs):  # type: ignore[arg-type]
            raise ValueError(f"The function has {len(outputs)} outputs, so irreps_out needs as many entries.")
        for other in gauged:
            inverse = cast_like(torch.linalg.inv(in_float64(other.gauge)), other.gauge)
            inverse = inverse[_owners(data, per, potential.num_nodes)]
            for index, (before, after, kind) in enumerate(zip(outputs, _call(function, other), types, strict=True)):  # type: ignore[arg-type]
                name = "The output" if len(outputs) == 1 else f"Output {index}"
                _compare(name, before, after, None if kind is None else Rep(kind), inverse, rtol)


def _call(function: Callable[..., Any], data: Data) -> list[Tensor]:
    data = data.clone()
    parameters = inspect.signature(getattr(function, "forward", function)).parameters
    by_name = next(iter(parameters), None) in data.keys()  # noqa: SIM118
    if by_name:
        plain = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if missing := [p.name for p in plain if p.default is p.empty and p.name not in data]:
            raise ValueError(
                f"The function takes {missing[0]}, but the data has no such attribute. Wrap it in a function of the "
                "data."
            )
        if "edge_index" in parameters and not (data.edge_index[0] != data.edge_index[1]).any():
            raise ValueError("No edge joins two nodes, so nothing is transported and the test would prove nothing.")
    with torch.random.fork_rng():
        out = function(**{name: data[name] for name in parameters if name in data}) if by_name else function(data)
    outputs = list(out) if isinstance(out, tuple | list) else [out]
    if not all(isinstance(output, Tensor) for output in outputs):
        raise ValueError(f"The function must return a tensor or a tuple of tensors, got {type(out).__name__}.")
    return outputs


def _owners(data: Data, per: Level, count: int) -> Tensor:
    """The node whose frame each row of the output lives in."""
    nodes = torch.arange(count, device=data.edge_index.device)
    if per == "graph":
        return nodes[:1] if data.batch is None else scatter(nodes, data.batch, reduce="min")
    return nodes if per == "node" else data.edge_index[1]


def _compare(name: str, before: Tensor, after: Tensor, rep: Rep | None, inverse: Tensor, rtol: float | None) -> None:
    if not (before.isfinite().all() and after.isfinite().all()):
        raise AssertionError(f"{name} is not finite.")
    if not before.any() and not after.any():
        raise AssertionError(
            f"{name} is zero, which is equivariant under anything. Use features and weights that are not."
        )
    if rtol is None:
        rtol = 1e-9 if before.dtype == inverse.dtype == torch.float64 else 1e-4
    floor = max(1e-3, 10 * torch.finfo(before.dtype if before.is_floating_point() else torch.float64).eps / rtol)
    before = in_float64(before)
    after = in_float64(after)
    terms: list[tuple[Any, ...]]
    if rep is None:
        terms = [
            ("as an invariant", *(out.reshape(-1, out.size(-1) if out.dim() > 1 else 1, 1) for out in (before, after)))
        ]
    else:
        check_features(rep, before, name.lower())
        if len(before) != len(inverse):
            raise ValueError(
                f"{name} has {len(before)} rows where {len(inverse)} were expected. Set per to what a row is."
            )
        labels = [f"in its term {channels}x{block.name}" for channels, block in rep.terms]
        turned = rep.act(embed(inverse.to(before.device), rep.group.dim), before)
        terms = list(zip(labels, *(rep.split(out.flatten(0, -2)) for out in (turned, after)), strict=True))
    for label, expected, got in terms:
        # Each channel has its own scale, so that a large one cannot hide a small one that is wrong.
        scale = expected.norm(dim=(0, 2)).clamp_min(min(floor, 1) * before.norm())
        error = float(((got - expected).norm(dim=(0, 2)) / scale).max())
        if not error <= rtol:
            raise AssertionError(
                f"{name} is not gauge equivariant {label}: the relative error is {error:.1e}, above {rtol:.0e}. The "
                "usual causes are ψ in place of its inverse, and an elementwise function, a bias or a dense layer on "
                "components."
            )
