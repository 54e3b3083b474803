"""`python -m benchmarks.views.reading ROOT`: CPU time to read every OFF file under a folder, such as ModelNet10."""

import sys
import time
from pathlib import Path

from benchmarks.common import save
from torsor_pyg.io import read_mesh


def main(root: str) -> None:
    paths = sorted(Path(root).rglob("*.off"))
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    start = time.process_time()
    for path in paths:
        read_mesh(path)
    seconds = time.process_time() - start
    save("reading", {"files": len(paths), "megabytes": round(megabytes), "cpu_seconds": round(seconds, 1)})


if __name__ == "__main__":
    main(*sys.argv[1:])
