"""GTSAM's two certified rotation averagers, on a graph as `read_g2o` gives it, with unit weights.

Building the factors is left out of their time, as reading the file is out of ours.
"""

from collections.abc import Callable

import gtsam
import numpy as np
import torch
from torch_geometric.data import Data

# Gives the rotations, node to world, as late as possible: converting them is not timed.
Peer = Callable[[], Callable[[], np.ndarray]]


def peers(data: Data) -> dict[str, Peer]:
    dim, half, count = data.edge_psi.size(1), data.num_edges // 2, data.num_nodes
    rotation = gtsam.Rot3 if dim == 3 else lambda m: gtsam.Rot2.fromCosSin(m[0, 0], m[1, 0])
    edges = list(zip(*data.edge_index[:, :half].tolist(), map(rotation, data.edge_psi[:half].numpy()), strict=True))
    unit = gtsam.noiseModel.Unit.Create

    def of(name: str) -> Callable:
        return getattr(gtsam, f"{name}{dim}")

    between, frobenius = gtsam.NonlinearFactorGraph(), gtsam.NonlinearFactorGraph()
    for i, j, turn in edges:
        between.add(of("BetweenFactorRot")(i, j, turn, unit(3 if dim == 3 else 1)))
        frobenius.add(of("FrobeniusBetweenFactorRot")(i, j, turn))
    if dim == 3:
        measurements = [gtsam.BinaryMeasurementRot3(i, j, turn, unit(3)) for i, j, turn in edges]
    else:
        measurements = [gtsam.BetweenFactorPose2(i, j, gtsam.Pose2(turn, [0, 0]), unit(3)) for i, j, turn in edges]

    def matrices(values: gtsam.Values) -> np.ndarray:
        return np.stack([getattr(values, f"atRot{dim}")(i).matrix() for i in range(count)])

    def shonan(ordering: gtsam.Ordering.OrderingType) -> Callable[[], np.ndarray]:
        steps = gtsam.LevenbergMarquardtParams.CeresDefaults()
        steps.setRelativeErrorTol(1e-6)
        steps.setlambdaInitial(1e-9)
        settings = of("ShonanAveragingParameters")(steps, "CHOLESKY")
        settings.setKarcherWeight(0)
        values = of("ShonanAveraging")(measurements, settings).run(of("fastSyncRot")(between, ordering), dim, 10)[0]
        return lambda: matrices(values)

    # The staircase takes its start as plain matrices. That conversion is Python's, so it is left out too.
    start = gtsam.Values()
    for i, matrix in enumerate(matrices(of("fastSyncRot")(between))):
        start.insert(i, np.asfortranarray(matrix.T))

    def staircase() -> Callable[[], np.ndarray]:
        of("fastSyncRot")(between, gtsam.Ordering.OrderingType.COLAMD)
        settings, inner = gtsam.RiemannianStaircaseParams(), gtsam.AugmentedLagrangianParams()
        inner.bclInitialPenalty = 1e3  # The fastest of 10, 1e3 and 1e5 on most files.
        settings.pMin = dim
        settings.setAlmParams(inner)
        result = gtsam.RiemannianStaircaseOptimizer(frobenius, start, settings).optimize()
        if not result.certified:
            raise RuntimeError("not certified")
        return lambda: np.stack([values.atMatrix(i).T for values in [result.roundedValues()] for i in range(count)])

    orderings = gtsam.Ordering.OrderingType
    return {
        "shonan_colamd": lambda: shonan(orderings.COLAMD),
        "shonan_metis": lambda: shonan(orderings.METIS),
        "staircase": staircase,
    }


def cost(data: Data, to_world: np.ndarray) -> float:
    frames, (u, v) = torch.from_numpy(to_world).mT, data.edge_index
    return float((frames[u] - data.edge_psi @ frames[v]).square().sum() / 2)
