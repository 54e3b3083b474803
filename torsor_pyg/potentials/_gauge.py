"""Changing the gauge of a whole graph."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from .._graphs import AnyData, NodeSet, Types, apply_gauge, check_frames, gauge_groups, given_types


def change_gauge(data: AnyData, gauge: Tensor | Mapping[str, Tensor], irreps: Types = None) -> AnyData:
    r"""A copy of the graph in new frames: :math:`\psi'_{uv} = \gamma_u^{-1} \psi_{uv} \gamma_v`.

    Typed features become :math:`\rho(\gamma)^{-1} f`, and ``sensor_frame``, ``basis`` and ``gauge`` follow.

    Args:
        data: A `Data`, `HeteroData` or `Batch`.
        gauge: One group element per node, ``[N, d, d]``. For `HeteroData`, a dict of those by node type.
        irreps: The type of ``x``, or a dict of types by attribute, where the data declares none.
    """
    data = copy.copy(data)
    given = given_types(irreps)
    groups = gauge_groups(data, given)
    if not isinstance(gauge, Mapping if not isinstance(data, Data) else Tensor):
        raise ValueError("gauge must be a tensor [N, d, d] for Data, and a dict of those by node type for HeteroData.")
    gauges: dict[Any, Any] = dict(gauge) if isinstance(gauge, Mapping) else {None: gauge}
    for nodes in NodeSet.all(data):
        if nodes.key not in groups:
            continue
        if nodes.key not in gauges:
            raise ValueError(f"gauge has no entry for the node type {nodes.key!r}. Give identities to leave it alone.")
        check_frames(gauges[nodes.key], groups[nodes.key], "gauge", nodes.count)
    return apply_gauge(data, gauges, groups, given)
