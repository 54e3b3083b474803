"""The convolution whose kernel is a function of the potential."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._graphs import Check, Checker, check_frames
from ..._precision import working_precision
from ...groups import FiniteGroup, Group, get_group
from ...groups._internal import contains, embed
from ...ops import Constant, is_free_to_read, nearest, require
from ...reps import RepLike
from ...reps._internal import from_terms, tabulate
from .._node import Linear
from ._convolution import Aggregation, Convolution, Features


class BiequivariantConv(Convolution):
    r"""A convolution with a kernel :math:`\kappa(\psi)`, for gauges from a finite subgroup H of the potential's group.

    .. math::
        f'_v = \sum_{(u, v)} w_{uv} \kappa(\psi_{uv}) f_u, \qquad
        \kappa(a^{-1} \psi b) = \rho_{out}(b)^{-1} \kappa(\psi) \rho_{in}(a) \quad (a, b \in H)

    The kernel spans all the solutions on its support. Translations with H = C1 give the classical CNN, and a
    stabiliser gives the G-CNN. For a continuous H, use `SteerableConv`.

    Args:
        irreps_in: The type of the input. Its group is H, which ``data.gauge_group`` should name.
        irreps_out: The type of the output, of the same group.
        group: Where the potential lies. H lies in the top left of its matrices.
        support: The potentials that occur, ``[K, d, d]``. Everything that a gauge makes of them is included.
        aggr: ``"sum"`` or ``"mean"``.
        root_weight: Add an equivariant map of the node's own features.
        bias: Add a learned constant to the outputs that can take one.
        check: As for `TorsorConv`. A potential outside the support is always refused.
    """

    def __init__(
        self,
        irreps_in: RepLike,
        irreps_out: RepLike,
        group: str | Group,
        support: Tensor,
        *,
        aggr: Aggregation = "sum",
        root_weight: bool = False,
        bias: bool = False,
        check: Check = "first",
    ) -> None:
        super().__init__(irreps_in, irreps_out, aggr, "source_to_target", check)
        self.group, gauges = get_group(group), self.irreps_in.group
        if not isinstance(gauges, FiniteGroup) or self.irreps_out.group != gauges or not contains(self.group, gauges):
            raise ValueError(
                f"Both types must be of one finite subgroup of {self.group}, as in 'C4:8xregular', got "
                f"'{self.irreps_in}' and '{self.irreps_out}'. For a continuous gauge group, use SteerableConv."
            )
        if not isinstance(support, Tensor) or not support.numel():
            raise ValueError("support must be a tensor of one or more potentials, [K, d, d].")
        check_frames(support, self.group, "support", len(support))
        self._support, self._gauges = support.detach().cpu().double(), gauges.elements

        # Each double coset H ψ H has one free matrix. Every element of it is listed once, as (coset, a, b).
        large, order = embed(self._gauges, self.group.dim), len(self._gauges)
        listed, origins = self._support[:0].flatten(1), []
        taps: list[Linear] = []
        scale = max(1.0, float(self._support.abs().max()))
        rounding = max(32 * torch.finfo(support.dtype).eps, 1e-11) * scale
        for psi in self._support:
            orbit = ((self.group.inverse(large) @ psi)[:, None] @ large).flatten(0, 1).flatten(1)
            if len(listed) and _gaps(orbit[:1], listed).min() < rounding:
                continue
            first = (_gaps(orbit, orbit) < rounding).byte().argmax(1)
            distinct, fixing = first.unique(), (first == 0).nonzero()[:, 0]
            origins.append(torch.stack([torch.full_like(distinct, len(taps)), distinct // order, distinct % order], 1))
            listed = torch.cat([listed, orbit[distinct]])
            taps.append(self._tap(self._gauges[fixing // order], self._gauges[fixing % order]))
        spacing = float(_gaps(listed, listed).fill_diagonal_(torch.inf).min())
        if spacing < max(8 * rounding, 3e-4):
            raise ValueError(
                f"Two potentials of the support are only {spacing:.1e} apart, which could be rounding. Compute it in "
                "float64, and in units in which neighbours are about 1 apart."
            )
        self._tolerance = min(1e-2 * scale, spacing / 4)
        self._listed = Constant(listed.unflatten(1, support.shape[1:]))
        self._origins = Constant(torch.cat(origins))
        self._elements = Constant(self._gauges)
        self._support_checker = Checker("first")
        self.taps: Any = torch.nn.ModuleList(taps)
        for j, (_, block) in enumerate(self.irreps_out.terms):
            if not any(tap.maps.fan_in[j] for tap in taps):
                raise ValueError(
                    f"No kernel on this support leads to '{block.name}', so it would always be zero. Drop it."
                )
        self._add_weights(None, root_weight=root_weight, bias=bias)

    def _tap(self, a: Tensor, b: Tensor) -> Linear:
        """The maps that the pairs (a, b) with a⁻¹ ψ b = ψ leave unchanged."""
        stabiliser = FiniteGroup("Stabiliser", b)
        place = torch.cdist(stabiliser.elements.flatten(1), b.flatten(1)).argmin(1)
        types = [
            from_terms(
                rep, [(n, tabulate(stabiliser, block.name, block.matrix(h[place], {}))) for n, block in rep.terms]
            )
            for rep, h in ((self.irreps_in, a), (self.irreps_out, b))
        ]
        return Linear(*types, _partial=True)

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_psi: Tensor,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        """As `TorsorConv`. An empty neighbourhood gives zero."""
        return self._convolve(self._read(x, edge_index, edge_psi, edge_weight, size))

    def message(self, x_j: Tensor, edge_psi: Tensor) -> Tensor:
        """κ(ψ) f_u, ``[E, dim_out]``."""
        coset, a, b = self._locate(edge_psi)
        x_j, out = self.irreps_in.act(a, x_j), x_j.new_zeros(x_j.size(0), self.irreps_out.dim)
        for k, tap in enumerate(self.taps):
            if is_free_to_read(coset):
                members = (coset == k).nonzero()[:, 0]
                out.index_copy_(0, members, tap(x_j.index_select(0, members)))
            else:
                out = torch.where((coset == k)[:, None], tap(x_j), out)
        return self.irreps_out.act(self.irreps_out.group.inverse(b), out)

    def kernel(self, psi: Tensor) -> Tensor:
        """κ(ψ) as dense matrices, from ``[K, d, d]`` to ``[K, dim_out, dim_in]``."""
        dim, weight = self.irreps_in.dim, self.taps[0].weight
        columns = self.message(torch.eye(dim).to(weight).repeat(len(psi), 1), psi.to(weight).repeat_interleave(dim, 0))
        return columns.view(len(psi), dim, self.irreps_out.dim).mT

    @torch.no_grad()
    def load_kernel(self, matrices: Tensor) -> None:
        """Set the weights so that κ of each element of ``support`` is the given matrix, ``[K, dim_out, dim_in]``."""
        shape = (len(self._support), self.irreps_out.dim, self.irreps_in.dim)
        if matrices.shape != shape:
            raise ValueError(f"The kernel must have shape {list(shape)}, got {list(matrices.shape)}.")
        before, cosets = [tap.weight.clone() for tap in self.taps], self._locate(self._support)[0].tolist()
        for k, tap in enumerate(self.taps):  # The first element of a coset is the one that its matrix belongs to.
            tap.weight.copy_(tap.maps.coordinates(matrices[cosets.index(k)]))
        if not (self.kernel(self._support) - matrices).norm() <= 1e-4 * matrices.norm():
            for tap, weight in zip(self.taps, before, strict=True):
                tap.weight.copy_(weight)
            raise ValueError("These matrices do not obey κ(a⁻¹ ψ b) = ρ(b)⁻¹ κ(ψ) ρ(a), so no weights give them.")

    def _locate(self, psi: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The double coset of each potential, and the a and b that lead to it from the coset's first element."""
        found = working_precision(psi.detach())
        listed = self._listed.like(found)
        number = nearest(found, listed)
        inside = (found - listed[number]).flatten(1).norm(dim=1) <= self._tolerance
        with self._support_checker.checking(psi, count=psi.size(0)) as due:
            if not (due or is_free_to_read(psi)):
                require(inside.all(), "edge_psi is outside the kernel's support. Add it to support, or drop the edge.")
            elif not inside.all():
                edge = int((~inside).nonzero()[0])
                raise ValueError(
                    f"edge_psi of edge {edge} is outside the kernel's support: "
                    f"{psi[edge].detach().round(decimals=3).tolist()}. Add it to support, or drop the edge."
                )
        coset, a, b = self._origins.like(psi)[number].unbind(1)
        elements = self._elements.like(psi)
        return coset, elements[a], elements[b]


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")  # The faster way loses half of the digits.
