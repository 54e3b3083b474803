"""GTSAM on the problem that `read_g2o` gives: Levenberg-Marquardt, and graduated non-convexity around it.

Both sides have one convention. In space, g2o's error is half of the turn and GTSAM's is all of it, so the information
is converted. Building the factors is left out of the time, as reading the file is out of ours.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection

import gtsam
import numpy as np
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data


class Problem:
    """The file's edges, and a prior that holds the first pose. Poses are arrays of matrices, node to world."""

    def __init__(self, data: Data) -> None:
        self.dim = data.edge_psi.size(1) - 1
        self.count = data.num_nodes
        half = data.num_edges // 2
        self.ends = data.edge_index[:, :half].T.tolist()
        self.psi = data.edge_psi[:half].numpy()
        information = self.information = data.edge_information[:half].numpy()
        if self.dim == 3:  # GTSAM has the turn first.
            convert = np.eye(6)[[3, 4, 5, 0, 1, 2]] * [1, 1, 1, 0.5, 0.5, 0.5]
            information = convert @ information @ convert.T

        between = getattr(gtsam, f"BetweenFactorPose{self.dim}")
        self.graph = gtsam.NonlinearFactorGraph()
        for (i, j), psi, matrix in zip(self.ends, self.psi, information, strict=True):
            self.graph.add(between(i, j, self._pose(psi), gtsam.noiseModel.Gaussian.Information(matrix)))
        prior = getattr(gtsam, f"PriorFactorPose{self.dim}")
        self.graph.add(prior(0, self._pose(np.eye(self.dim + 1)), gtsam.noiseModel.Unit.Create(3 * self.dim - 3)))

    def _pose(self, matrix: np.ndarray) -> gtsam.Pose2 | gtsam.Pose3:
        if self.dim == 3:
            return gtsam.Pose3(matrix)
        return gtsam.Pose2(matrix[0, 2], matrix[1, 2], np.arctan2(matrix[1, 0], matrix[0, 0]))

    def _values(self, poses: np.ndarray) -> gtsam.Values:
        values = gtsam.Values()
        for node, pose in enumerate(poses):
            values.insert(node, self._pose(pose))
        return values

    def _poses(self, values: gtsam.Values) -> np.ndarray:
        return np.stack([getattr(values, f"atPose{self.dim}")(node).matrix() for node in range(self.count)])

    def cost(self, poses: np.ndarray) -> float:
        return 2 * self.graph.error(self._values(np.linalg.inv(poses[0]) @ poses))

    def chi_squared(self, poses: np.ndarray) -> float:
        """With g2o's error."""
        u, v = np.transpose(self.ends)
        misses = np.linalg.inv(poses[u] @ self.psi) @ poses[v]
        if self.dim == 2:
            turns = np.arctan2(misses[:, 1, 0], misses[:, 0, 0])
        else:
            turns = Rotation.from_matrix(misses[:, :3, :3]).as_quat(canonical=True)[:, :3]
        errors = np.column_stack([misses[:, :-1, -1], turns])
        return float(np.einsum("ni,nij,nj->", errors, self.information, errors))

    def optimum(self, start: np.ndarray) -> np.ndarray:
        settings = gtsam.LevenbergMarquardtParams()
        settings.setRelativeErrorTol(1e-8)
        return self._poses(gtsam.LevenbergMarquardtOptimizer(self.graph, self._values(start), settings).optimize())

    def gnc(self, cap: float) -> tuple[np.ndarray | None, float]:
        """From the odometry's poses, with it as known inliers. Gives the poses, None at the cap, and the seconds."""
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=self._gnc, args=(sender,))
        process.start()
        receiver.recv()
        found = receiver.recv() if receiver.poll(cap) else (None, cap)
        process.kill()
        process.join()
        return found

    def _gnc(self, sender: Connection) -> None:
        odometry = {i: edge for edge, (i, j) in enumerate(self.ends) if j == i + 1}
        chain = [np.eye(self.dim + 1)]
        for node in range(self.count - 1):
            chain.append(chain[-1] @ self.psi[odometry[node]])
        start = self._values(np.stack(chain))
        settings = gtsam.GncLMParams()
        settings.setKnownInliers([*odometry.values(), len(self.ends)])
        settings.setWeightsTol(1e-12)

        sender.send("started")
        began = time.perf_counter()
        values = gtsam.GncLMOptimizer(self.graph, start, settings).optimize()
        seconds = time.perf_counter() - began
        sender.send((self._poses(values), seconds))
