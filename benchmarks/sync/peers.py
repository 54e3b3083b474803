"""The peers of `synchronize`: GTSAM on rotations and on whole poses, and COLMAP's robust rotation averaging.

Building their factors is left out of their time, as reading the file is out of ours.
"""

from collections.abc import Callable

import gtsam
import numpy as np
import pycolmap
import torch
from torch_geometric.data import Data

# Gives the rotations or poses, node to world, as late as possible: converting them is not timed.
Peer = Callable[[], Callable[[], np.ndarray]]


def peers(data: Data) -> dict[str, Peer]:
    """GTSAM's two certified rotation averagers, on a graph as `read_g2o` gives it, with unit weights."""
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


def pose_peers(data: Data) -> dict[str, Peer]:
    """Levenberg-Marquardt with its defaults, on the objective that agrees with SE-Sync's for small residuals.

    ``chordal`` starts from `InitializePose3` or, in the plane, LAGO. ``fast_sync`` starts from `fastSync`.
    """
    dim = data.edge_psi.size(1) - 1
    half = data.num_edges // 2
    pose = gtsam.Pose3 if dim == 3 else lambda m: gtsam.Pose2(m[0, 2], m[1, 2], np.arctan2(m[1, 0], m[0, 0]))
    between = getattr(gtsam, f"BetweenFactorPose{dim}")
    kappa = data.edge_weight[:half].numpy()
    tau = data.edge_translation_weight[:half].numpy()
    precisions = np.column_stack([2 * kappa] * 3 + [tau] * 3 if dim == 3 else [tau, tau, 2 * kappa])

    graph = gtsam.NonlinearFactorGraph()
    edges = zip(*data.edge_index[:, :half].tolist(), data.edge_psi[:half].numpy(), precisions, strict=True)
    for i, j, psi, precision in edges:
        graph.add(between(i, j, pose(psi), gtsam.noiseModel.Diagonal.Precisions(precision)))
    prior = getattr(gtsam, f"PriorFactorPose{dim}")
    graph.add(prior(0, pose(np.eye(dim + 1)), gtsam.noiseModel.Unit.Create(precisions.shape[1])))

    # fastSync reads one weight from each edge, so it gets the rotation's.
    isotropic = gtsam.NonlinearFactorGraph()
    for number in range(half):
        factor = graph.at(number)
        noise = gtsam.noiseModel.Isotropic.Precision(precisions.shape[1], 2 * kappa[number])
        isotropic.add(between(*factor.keys(), factor.measured(), noise))

    def refine(start: gtsam.Values) -> Callable[[], np.ndarray]:
        values = gtsam.LevenbergMarquardtOptimizer(graph, start).optimize()
        return lambda: np.stack([getattr(values, f"atPose{dim}")(i).matrix() for i in range(data.num_nodes)])

    chordal = gtsam.InitializePose3.initialize if dim == 3 else gtsam.lago.initialize
    fast_sync = getattr(gtsam, f"fastSyncPose{dim}")
    return {
        "chordal": lambda: refine(chordal(graph)),
        "fast_sync": lambda: refine(fast_sync(isotropic, gtsam.Ordering.OrderingType.COLAMD)),
    }


def colmap(data: Data) -> Peer:
    """COLMAP's L1 and then Geman-McClure averaging, with its defaults. It runs once. Cameras that it drops get NaN."""
    half = data.num_edges // 2
    graph = pycolmap.PoseGraph()
    for u, v, psi in zip(*data.edge_index[:, :half].tolist(), data.edge_psi[:half].numpy(), strict=True):
        v_from_u = pycolmap.Rigid3d(pycolmap.Rotation3d(psi.T), np.zeros(3))
        graph.add_edge(u + 1, v + 1, pycolmap.PoseGraphEdge(v_from_u))
    scene = pycolmap.Reconstruction()
    scene.add_camera_with_trivial_rig(pycolmap.Camera(camera_id=1, model="SIMPLE_PINHOLE", params=[1, 0, 0]))
    for number in range(1, data.num_nodes + 1):
        scene.add_image_with_trivial_frame(pycolmap.Image(name=str(number), camera_id=1, image_id=number))

    def to_world(image: pycolmap.Image) -> np.ndarray:
        return image.cam_from_world().rotation.matrix().T if image.has_pose else np.full((3, 3), np.nan)

    def average() -> Callable[[], np.ndarray]:
        if not pycolmap.run_rotation_averaging(pycolmap.RotationEstimatorOptions(), graph, scene, []):
            raise RuntimeError("COLMAP's rotation averaging failed")
        return lambda: np.stack([to_world(scene.image(number + 1)) for number in range(data.num_nodes)])

    return average
