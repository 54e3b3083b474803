"""The base of the transforms."""

from torch_geometric.transforms import BaseTransform


class Transform(BaseTransform):
    """Prints every setting, since PyG compares a ``pre_transform``'s text to tell when processed data is stale."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"
