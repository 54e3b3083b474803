"""What the rest of the library needs of groups, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._base import (
    contains,
    embed,
    furthest,
    gaussian,
    generating_set,
    group_mean,
    is_built_in,
    is_orthogonal,
    jitter,
    refine,
)
from ._batches import in_batches
from ._euclidean import Euclidean
from ._orthogonal import Orthogonal, orientation
from ._unitary import Unitary, complex_form, real_form
