"""The arms of each job, and one run of one of them."""

from dataclasses import dataclass
from typing import Any

from benchmarks.views.poses.controls import OrientingMVCNN, PosesIgnored
from benchmarks.views.poses.ideas import IDEAS
from torsor_pyg.train import TrainConfig

JOBS: dict[str, dict[str, Any]] = {"orientation": {"orient": True}, "no_labels": {"labels": False}, "occlusion": {}}
ARMS: dict[str, dict[str, dict[str, Any]]] = {
    "orientation": {
        "torsor": {},
        "poses_ignored": {"model": PosesIgnored},
        "without_conv": {},
        "mvcnn": {"model": OrientingMVCNN},
        "one_view": {"views": 1, "step_views": 1},
        "principal_axes": {},
    },
    "no_labels": {
        "torsor": {},
        "poses_ignored": {"use_poses": False},
        "without_conv": {},
        "mvcnn": {"model": "mvcnn"},
    },
    "occlusion": {
        "torsor": {},
        "poses_ignored": {"use_poses": False},
        "without_conv": {},
        "mvcnn": {"model": "mvcnn"},
    },
}


@dataclass(frozen=True)
class Entry:
    """The arm is one of `ARMS` on the test split, and one of `IDEAS` on the validation split."""

    job: str
    arm: str
    dataset: str
    split: str
    seed: int
    core_minutes: float

    @property
    def name(self) -> str:
        return f"{self.dataset}-{self.split}-{self.job}-{self.arm}-{self.seed}-{self.core_minutes:g}"

    @property
    def is_idea(self) -> bool:
        return self.split == "validation"

    @property
    def config(self) -> TrainConfig:
        own = IDEAS[self.job][self.arm].settings if self.is_idea else ARMS[self.job][self.arm]
        return TrainConfig(**JOBS[self.job], **own, seed=self.seed, test=not self.is_idea)
