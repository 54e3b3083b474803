"""Results that arrive one run at a time: a line of JSON for each, and tables over the seeds."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.common import describe_machine


class Ledger:
    """A row has its settings, among them ``arm``, and then ``steps`` and ``scores``."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def rows(self, **settings: Any) -> list[dict[str, Any]]:
        """The rows with those settings. The file is read each time, since several processes may add to it."""
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        return [row for row in map(json.loads, lines) if settings.items() <= row.items()]

    def add(self, row: Mapping[str, Any]) -> None:
        line = json.dumps({**row, "machine": describe_machine()})
        with self.file.open("a") as file:
            print(line, file=file)
        print(line, flush=True)

    def print_tables(self, title: str, label: str = "{arm}") -> None:
        """A table for each title, with the mean and the standard deviation. Both strings are formatted with a row."""
        tables = defaultdict(lambda: defaultdict(list))
        for row in self.rows():
            tables[title.format(**row)][label.format(**row)].append({"steps": row["steps"], **row["scores"]})
        for heading, arms in tables.items():
            columns = list(dict.fromkeys(key for runs in arms.values() for key in runs[0]))
            print(f"\n{heading}\n\n| arm | seeds | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
            for arm, runs in arms.items():
                cells = [_summarise([run[column] for run in runs if column in run]) for column in columns]
                print(f"| {arm} | {len(runs)} | {' | '.join(cells)} |")


def _summarise(values: list[float]) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.4g}{spread}"
