"""What the pose formats share: ids, numbers and quaternions."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data


def parse_id(field: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", field) or not -(2**63) <= int(field) < 2**64:
        raise ValueError(f"{field[:30]!r} is not an id: a whole number of up to 64 bits")
    return int(field)


def parse_numbers(fields: Sequence[str]) -> list[float]:
    numbers = list(map(float, fields))
    check_finite(numbers)
    return numbers


def check_finite(numbers: Sequence[float]) -> None:
    if not all(abs(number) < 1e100 for number in numbers):  # So that squares are finite too.
        raise ValueError("it holds a number that is not finite")


def check_quaternion(quaternion: Sequence[float]) -> None:
    if math.hypot(*quaternion) < 1e-12:
        raise ValueError("its quaternion is zero")


def id_tensor(ids: Sequence[int]) -> Tensor:
    if max(ids) >= 2**63 and min(ids) < 0:
        raise ValueError("its ids are both negative and above 2**63, so no 64-bit type holds them. Number them again.")
    return torch.tensor(ids, dtype=torch.uint64 if max(ids) >= 2**63 else torch.int64)


def camera_data(ids: Sequence[int], names: Sequence[str], to_world: Rotation, centres: np.ndarray) -> Data:
    return Data(
        basis=torch.tensor(to_world.as_matrix()),
        pos=torch.tensor(centres),
        node_id=id_tensor(ids),
        name=list(names),
        num_nodes=len(ids),
    )
