"""Draco's compressed meshes, which DracoPy decodes."""

from collections.abc import Mapping

import numpy as np


def decode_draco(content: bytes, ids: Mapping[str, int]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The attributes with those ids, each ``[N, width]``, and the triangles ``[F, 3]``."""
    import DracoPy

    try:
        mesh = DracoPy.decode(content)
    except Exception as error:  # It has several kinds, with no common base.
        raise ValueError(f"its Draco data cannot be decoded: {error}") from None
    found = {attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes}
    face = np.asarray(getattr(mesh, "faces", []), np.int64).reshape(-1, 3)
    return {name: np.asarray(found[number]) for name, number in ids.items()}, face
