"""Feature types, and the matrices by which a group acts on them."""

from . import _circle  # noqa: F401  # A family's file registers its blocks when it is imported.
from ._block import Block as Block, Product as Product, keeps_lengths as keeps_lengths, parse_block as parse_block
from ._circle import power as power
from ._conjugation import parts_of_elements as parts_of_elements
from ._custom import restrict as restrict
from ._finite import tabulate as tabulate
from ._intertwiners import equivariant_maps as equivariant_maps
from ._properties import (
    require_lengths as require_lengths,
    require_permutations as require_permutations,
    turns as turns,
)
from ._rep import (
    Rep,
    RepLike,
    action_of as action_of,
    as_irreps as as_irreps,
    check_features as check_features,
    from_terms as from_terms,
    names_group as names_group,
)
from ._space import (
    has_points as has_points,
    is_point as is_point,
    require_distances as require_distances,
    squared_distance as squared_distance,
    vector_type as vector_type,
)
from ._table import Table as Table, make_table as make_table
from ._wigner import Wigner as Wigner, wigner_d

__all__ = ["Rep", "RepLike", "wigner_d"]
