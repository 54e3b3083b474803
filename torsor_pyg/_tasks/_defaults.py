"""The settings that pictures take where none are given."""

from collections.abc import Mapping
from typing import Any

PICTURE_ENCODER = "dinov2-small"
_PICTURE_SIZE = 112  # Eight of its patches across.


def with_picture_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """A pretrained encoder that is frozen unless it was named, at a size that suits it. What is given stays."""
    defaults: dict[str, Any] = {}
    if "encoder" not in given and not given.get("quarter_turns"):
        defaults = {"encoder": PICTURE_ENCODER, "freeze_encoder": True}
    if (defaults | dict(given)).get("encoder"):
        defaults["image_size"] = _PICTURE_SIZE
    return defaults | dict(given)
