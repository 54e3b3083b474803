"""What the rest of the library needs of feature types, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._block import Block, Product, keeps_lengths, parse_block
from ._circle import frequency_of, power
from ._conjugation import parts_of_elements
from ._custom import restrict
from ._finite import tabulate
from ._intertwiners import equivariant_maps
from ._matrices import Matrices
from ._properties import require_lengths, require_permutations, turns
from ._rep import action_of, as_irreps, check_features, from_terms, names_group
from ._space import has_points, is_point, require_distances, squared_distance, vector_type
from ._table import Table, make_table, wigner_recipe
from ._wigner import Wigner
