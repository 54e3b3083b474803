"""What the rest of the library needs of models, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._cell_model import CellModel
from ._declaration import built_in_models, find_model, model_arguments, model_identity, model_options
from ._pretrained import encoder_arguments
