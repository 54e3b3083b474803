"""The wall time and the results of `torsor demo`, from a new process. Its picture becomes the README's."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import save

PICTURE = Path(__file__).parents[2] / "docs" / "upright.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("torsor"), "demo", "--out", out], check=True)
        seconds = time.perf_counter() - start
        naming = json.loads(Path(out, "metrics.json").read_text())
        standing = json.loads(Path(out, "upright", "metrics.json").read_text())
        shutil.copy(Path(out, "upright.png"), PICTURE)
    scores = {key: naming[key] for key in ("accuracy", "map")} | {key: standing[key] for key in ("up", "rotation")}
    save("demo", {"seconds": round(seconds), **scores})


if __name__ == "__main__":
    main()
