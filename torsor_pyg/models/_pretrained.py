"""Image encoders from the Hugging Face Hub. These need the ``pretrained`` extra."""

import json
import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops import Constant
from ._dinov2_weights import respell

NAMES = {"resnet-18": "microsoft/resnet-18", "dinov2-small": "facebook/dinov2-small"}
# The mean and the deviation of each colour. Both named encoders were trained with these.
_IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
_GREY = Constant([[[mean]] for mean in _IMAGENET[0]])
_NATIVE_GRID = 8
_RESNET_STAGES = 3  # The fourth is too coarse to tell directions.


class PretrainedEncoder(nn.Module):
    """A ResNet or a DINOv2, as the ``encoder`` of a model.

    It takes ``[N, C, H, W]`` in [0, 1] with 1 to 3 channels. By default it enlarges that, so that the map is an eighth
    of its size. Colours are scaled as the model's ``preprocessor_config.json`` says or, if it has none, as ImageNet's.

    Args:
        name: ``"resnet-18"``, ``"dinov2-small"``, or the Hub name or the folder of another model of those families.
        frozen: Keep the weights and statistics as they are. A dataset's ``with_features`` can then cache the maps.
        native: Use the network as it was trained. Images of 64 pixels or more are enlarged only up to eight patches
            across, and their background of zeros becomes grey. A model's descriptor is then the encoder's own, averaged
            over the views, plus a learned part that starts at zero.

    Attributes:
        out_channels: The map's number of channels.
        descriptor_channels: How many of those, at the end, repeat the image's descriptor at every place: DINOv2's class
            token, or the mean of a ResNet's last stage. It is 0 unless ``native``.
    """

    def __init__(
        self,
        name: str = "resnet-18",
        *,
        frozen: bool = False,
        native: bool = False,
        _architecture: Any = None,
        _colours: list[list[float]] | None = None,
    ) -> None:
        super().__init__()
        try:
            import transformers
        except ModuleNotFoundError as error:
            error.add_note('Pretrained encoders need an extra. In a clone of torsor_pyg: pip install ".[pretrained]"')
            raise
        families: Any = {"resnet": transformers.ResNetModel, "dinov2": transformers.Dinov2Model}
        source = NAMES.get(name, name)
        try:
            architecture = _architecture or transformers.PretrainedConfig.get_config_dict(source)[0]
            if (family := families.get(architecture.get("model_type"))) is None:
                raise OSError("it is neither a ResNet nor a DINOv2")
            config = family.config_class.from_dict(architecture)
            network: Any = family(config) if _architecture else _download(family, source)
            colours = _colours or (_IMAGENET if _architecture or source in NAMES.values() else _read_colours(source))
        except (OSError, ValueError) as error:
            raise ValueError(
                f"Cannot load the encoder {name!r} ({str(error).splitlines()[0]}). Give {' or '.join(NAMES)}, with "
                "access to the Hugging Face Hub, or the folder of a saved model."
            ) from None
        self.frozen = frozen
        self.native = native
        self.network = network
        self._config = {"name": name, "frozen": frozen, "native": native, "_architecture": dict(architecture)}
        self._config["_colours"] = colours
        self._colours = Constant([[[[value]] for value in row] for row in colours])
        self._patches = config.model_type == "dinov2"
        if self._patches:
            network.register_load_state_dict_pre_hook(respell)
        self._stride = config.patch_size if self._patches else 16
        widths = [config.hidden_size] if self._patches else config.hidden_sizes
        self.descriptor_channels = widths[-1] if native else 0
        self.out_channels = widths[:_RESNET_STAGES][-1] + self.descriptor_channels
        if not self._patches and not native:
            del network.encoder.stages[_RESNET_STAGES:]
        for key, parameter in self.named_parameters():
            parameter.requires_grad_(not frozen and not key.endswith("mask_token"))
        self.train()

    def extra_repr(self) -> str:
        return f"native={self.native}, colours={self._config['_colours']}"

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, image: Tensor) -> Tensor:
        if image.dim() != 4 or not 1 <= image.size(1) <= 3:
            raise ValueError(f"image must be [N, C, H, W] with 1 to 3 channels, got {list(image.shape)}.")
        grid = [self._places(side) for side in image.shape[2:]]
        channels = torch.arange(3, device=image.device) % image.size(1)
        pixels = image.index_select(1, channels)
        if self.native:  # A dark object would vanish on black.
            pixels = pixels.where((image != 0).any(1, keepdim=True), _GREY.like(image))
        pixels = F.interpolate(pixels, [side * self._stride for side in grid], mode="bilinear")
        mean, deviation = self._colours.like(image)
        pixels = ((pixels - mean) / deviation).contiguous(memory_format=torch.channels_last)

        if self._patches:
            tokens = self.network(pixels).last_hidden_state
            feature_map = tokens[:, 1:].mT.unflatten(2, grid)
            descriptor = tokens[:, 0, :, None, None]
        else:
            out = self.network(pixels, output_hidden_states=True)
            feature_map = out.hidden_states[: 1 + _RESNET_STAGES][-1]
            descriptor = out.pooler_output
        if not self.native:
            return feature_map
        return torch.cat([feature_map, descriptor.expand(-1, -1, *feature_map.shape[2:])], 1)

    def _places(self, side: int) -> int:
        """The map's length along a side of that many pixels."""
        enlarged = math.ceil(side / 8)
        return max(math.ceil(side / self._stride), min(enlarged, _NATIVE_GRID)) if self.native else enlarged


def encoder_arguments(encoder: PretrainedEncoder) -> dict[str, Any]:
    """The plain values that build the same encoder without the Hub."""
    return encoder._config


def _read_colours(source: str) -> list[list[float]]:
    """The mean and the deviation that do to values in [0, 1] what the model's own preprocessing does to bytes."""
    from transformers.utils import cached_file

    file = cached_file(source, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False)
    if file is None:
        return _IMAGENET
    try:
        settings = json.loads(Path(file).read_bytes())
        white = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
        rows = [settings["image_mean"], settings["image_std"]] if settings.get("do_normalize", True) else [0, 1]
        colours = torch.stack([torch.tensor(row, dtype=torch.float64, device="cpu").expand(3) for row in rows]) / white
        if not (colours.isfinite().all() and (colours[1] > 0).all()):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError):
        raise OSError("its preprocessor_config.json is not JSON with numbers for image_mean and image_std") from None
    return colours.tolist()


def _download(family: Any, source: str) -> nn.Module:
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()  # It would report the unused classifier.
    try:
        network, report = family.from_pretrained(source, output_loading_info=True, dtype=torch.get_default_dtype())
    finally:
        logging.set_verbosity(level)
    if report["missing_keys"]:
        raise OSError(f"its weights lack {min(report['missing_keys'])}")
    return network
