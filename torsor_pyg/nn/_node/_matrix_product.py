"""The product of features that stand for matrices."""

import numpy as np
import torch
from torch import Tensor

from ..._precision import working_precision
from ...ops import Constant, full_precision
from ...reps import Rep, RepLike
from ...reps._internal import Matrices, check_features


class MatrixProduct(torch.nn.Module):
    """Multiplies two features that turn by conjugation, matrix by matrix. There are no weights.

    The product of two holonomies with one base node is the holonomy of the joined cycle. So after a convolution, this
    builds larger loops from smaller ones. It serves every group, with no limit like `TensorProductActivation`'s.

    Args:
        irreps: The type of both factors and of the product. For C matrices it is ``"<group>:Cxmatrix"``, or the type
            that `Holonomy` gives with each count multiplied by C, which is narrower and faster. Eight matrices are
            ``"SU2:8xtrivial+8xadjoint"``, ``"SU3:16xtrivial+16xadjoint"`` or ``"SO3:8x0+8x1+8x2"``.

    Shapes:
        Twice ``[..., dim]`` to ``[..., dim]``.

    Example:
        >>> x = torch.tensor([[1.0, 2, 3, 4]])
        >>> swap = torch.tensor([[0.0, 1, 1, 0]])
        >>> MatrixProduct("SO2:1xmatrix")(x, swap)
        tensor([[2., 1., 4., 3.]])
    """

    def __init__(self, irreps: RepLike) -> None:
        super().__init__()
        self.irreps = Rep(irreps)
        self._matrices = matrices = Matrices(self.irreps)
        self._size = size = self.irreps.group.dim
        self._decoder = Constant(matrices.decoder)
        self._encoder = Constant(matrices.encoder)
        self._table = None
        # Few coordinates, such as a quaternion's, are multiplied faster without their matrices.
        if len(matrices.decoder) ** 2 <= size**3:
            units = matrices.decoder.reshape(-1, size, size)
            self._table = Constant(np.matmul(units[:, None], units).reshape(-1, size**2) @ matrices.encoder)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Each matrix of ``x`` times the same one of ``y``, in that order."""
        if isinstance(x, torch.fx.Proxy):  # `to_hetero` is tracing. Stay whole, since a trace knows no shapes.
            return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x, y), {})
        check_features(self.irreps, x)
        check_features(self.irreps, y, "y")
        if x.shape != y.shape:
            raise ValueError(f"x and y need the same rows, got shapes {list(x.shape)} and {list(y.shape)}.")
        left = self._matrices.split(working_precision(x))
        right = self._matrices.split(y.to(left.dtype))
        with full_precision(x):
            return self._matrices.join(self._multiply(left, right)).to(x.dtype)

    def _multiply(self, left: Tensor, right: Tensor) -> Tensor:
        if self._table is not None:
            # The CPU's vector instructions run along the last dimension, so the long one is put there.
            pairs = left.flatten(0, -2).T.contiguous()[:, None] * right.flatten(0, -2).T.contiguous()
            return (self._table.like(left).T @ pairs.flatten(0, 1)).T.reshape(left.shape)
        first = (left @ self._decoder.like(left)).unflatten(-1, (self._size, self._size))
        second = (right @ self._decoder.like(left)).unflatten(-1, (self._size, self._size))
        return (first @ second).flatten(-2) @ self._encoder.like(left)

    def extra_repr(self) -> str:
        return repr(str(self.irreps))
