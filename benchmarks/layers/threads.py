"""A layer's two passes with its kernels on torch's OpenMP threads, and on plain ones.

Run `python -m benchmarks.layers.threads`.
"""

from unittest import mock

import torch
from torch import Tensor

from benchmarks.common import save
from benchmarks.layers.problems import STANDARD, Problem, random_pairs, view_pairs
from torsor_pyg._upstream import openmp_parallel
from torsor_pyg.ops._cpu import _threads


def compare(pairs: Tensor) -> dict[str, float]:
    p = Problem(STANDARD, pairs)

    def layer_on(parallel: object) -> Tensor:
        _threads.openmp_parallel = lambda: parallel  # It stays for the backward pass.
        return p.layer()

    with mock.patch.object(_threads, "openmp_parallel"):
        ms = p.time({"openmp": lambda: layer_on(openmp_parallel()), "plain": lambda: layer_on(None)}, 41)
    return {"openmp_ms": round(ms["openmp"], 2), "plain_over_openmp": round(ms["plain"] / ms["openmp"], 2)}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    graphs = {
        "32 graphs of 12 views": view_pairs(),
        "5,000 nodes": random_pairs(5000, 40_000),
        "20,000 nodes": random_pairs(20_000, 160_000),
    }
    save("threads", {name: compare(pairs) for name, pairs in graphs.items()})


if __name__ == "__main__":
    main()
