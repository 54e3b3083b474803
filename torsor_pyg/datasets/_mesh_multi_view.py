"""View graphs of any folder of meshes."""

import os
from typing import Any

from torch import Tensor

from .._cameras import Mode
from ._kinds import MeshRecipe
from ._multi_view import MultiView
from ._up import Up


class MeshMultiView(MultiView):
    """One view graph for each mesh or point cloud in a folder of classes.

    Items hold ``image`` (``[V, C, H, W]``), ``sensor_frame``, ``edge_index``, ``edge_psi``, ``y`` and ``num_nodes``.
    Views are rendered once, into a cache that follows the arguments and the files.

    Args:
        root: A ``<class>/<split>/``, ``<split>/<class>/`` or ``<class>/`` tree, or a folder that contains it.
        train: Use the ``train`` split, or else the ``test`` split; None takes both. With no split folders, a fifth of
            each class is the test split.
        num_views: The views in an item. The default is all of the rig's, or 12 where it has no number of its own.
        rig: A name that `camera_rig` knows, or world-to-camera rotations ``[V, 3, 3]``.
        rotated: Turn each object by a random rotation, which ``seed`` and the object's name fix.
        seed: The seed of the orientations and of random cameras.
        image_size: The height and width in pixels.
        mode: ``"depth"``, ``"shaded"`` or ``"both"``.
        neighbors: Join each view to that many nearest. The default is a complete graph.
        stored_views: Render this many views, and draw ``num_views`` of them afresh on every access.
        stored_orientations: Render this many orientations, and draw one afresh on every access.
        stretch: In each stored orientation but the first, scale the object along each of its file's axes by a random
            factor between ``1 / (1 + stretch)`` and ``1 + stretch``.
        up: The axis that is up in files whose format has no convention, such as ``"y"`` or ``"-y"``. In glTF it is
            always y. Each object is turned to have z up, as the rigs do. None takes all files' axes as they are.
        **options: ``transform``, ``pre_transform``, ``pre_filter`` and ``log``, as in PyG, and ``cache_dir``, where the
            views are kept in place of ``root/processed``. The results of ``pre_transform`` are held in memory, so they
            are never stale.

    Example:
        >>> import tempfile
        >>> from torsor_pyg.datasets import write_shapes
        >>> with tempfile.TemporaryDirectory() as root:
        ...     write_shapes(root, train=1, test=1)
        ...     dataset = MeshMultiView(root, num_views=4, log=False)
        ...     data = dataset[2]
        >>> dataset.classes[data.y]
        'chair'
        >>> data.image.shape, data.edge_psi.shape
        (torch.Size([4, 1, 32, 32]), torch.Size([12, 3, 3]))
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool | None = True,
        num_views: int | None = None,
        *,
        rig: str | Tensor = "random",
        rotated: bool = True,
        seed: int = 0,
        image_size: int = 32,
        mode: Mode = "depth",
        neighbors: int | None = None,
        stored_views: int | None = None,
        stored_orientations: int = 1,
        stretch: float = 0.0,
        up: Up | None = "z",
        **options: Any,
    ) -> None:
        recipe = MeshRecipe(
            num_views, rig, rotated, seed, image_size, mode, neighbors, stored_views, stored_orientations, stretch, up
        )
        super().__init__(
            root, train, recipe, draws=recipe.stored > recipe.num_views or stored_orientations > 1, **options
        )
