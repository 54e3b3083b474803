"""A view graph with its images."""

import numpy as np
import roma
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch_geometric.data import Data


def plot_view_graph(data: Data) -> Figure:
    """One graph's images round a circle, with each edge coloured by the rotation between its two cameras.

    Returns:
        A Matplotlib figure, which needs no display. Call its ``savefig``.
    """
    if any(key not in data for key in ("image", "sensor_frame", "edge_index", "edge_psi")):
        raise ValueError(
            "A view graph has image, sensor_frame, edge_index and edge_psi. See torsor_pyg.render.view_graph."
        )
    images, (source, target) = data.image.detach().float().cpu().numpy(), data.edge_index.cpu()
    frames, psi = data.sensor_frame.detach().double().cpu(), data.edge_psi.detach().double().cpu()
    degrees = roma.rotmat_geodesic_distance(frames[source], psi @ frames[target]).rad2deg()

    angles = np.linspace(0, 2 * np.pi, len(images), endpoint=False)
    spots, half = np.column_stack([np.sin(angles), np.cos(angles)]), min(0.3, 2.2 / len(images))
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    edges = LineCollection(
        list(np.stack([spots[source.numpy()], spots[target.numpy()]], 1)), array=degrees.numpy(), zorder=1
    )
    edges.set_clim(0, 180)
    axes.add_collection(edges)
    for (x, y), image in zip(spots, images, strict=True):
        picture = image.transpose(1, 2, 0).clip(0, 1) if len(image) == 3 else image[0]
        axes.imshow(picture, "gray", vmin=0, vmax=1, extent=(x - half, x + half, y - half, y + half), zorder=2)
    limits = (-1.02 - half, 1.02 + half)
    axes.set(xlim=limits, ylim=limits, title=f"{len(images)} views and their graph")
    axes.set_axis_off()
    figure.colorbar(edges, shrink=0.6, label="rotation between the two cameras (degrees)")
    return figure
