"""The wall time and the results of `torsor demo`, from a new process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import save


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("torsor"), "demo", "--out", out], check=True)
        seconds, metrics = time.perf_counter() - start, json.loads(Path(out, "metrics.json").read_text())
    save("demo", {"seconds": round(seconds), "accuracy": metrics["accuracy"], "map": metrics["map"]})


if __name__ == "__main__":
    main()
