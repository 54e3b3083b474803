"""Time and peak memory to render both splits of ModelNet10 from cold, 12 views of 64×64.

Run `python -m benchmarks.views.rendering ROOT`.
"""

import resource
import sys
import tempfile
import time

from benchmarks.common import save
from torsor_pyg.datasets import MeshMultiView


def main(root: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        objects = sum(len(MeshMultiView(root, train, 12, image_size=64, cache_dir=cache)) for train in (True, False))
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    save("rendering", {"objects": objects, "seconds": round(seconds), "peak_gb": round(peak / 1e9, 2)})


if __name__ == "__main__":
    main(*sys.argv[1:])
