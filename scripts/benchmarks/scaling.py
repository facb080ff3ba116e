"""Shows how a whole run's CPU time and peak memory grow at ten times the rows, the steps and the jobs.

The model is the tests' tiny GPT-2, so that all but the arithmetic weighs as much as it can.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LABELS = ["entailment", "neutral", "contradiction"]

Section = dict[str, Any]


def write_rows(folder: Path, count: int) -> str:
    path = folder / "rows.jsonl"
    with path.open("w") as out:
        for i in range(count):
            row = {"premise": f"cat {i // 3}", "hypothesis": f"dog {i}", "label": LABELS[i % 3]}
            print(json.dumps(row), file=out)
    return str(path)


def validation(folder: Path, count: int, shard_rows: int) -> Section:
    return {"mnli_validation": {"splits": {"dev": write_rows(folder, count)}, "shard_rows": shard_rows}}


def stage(folder: Path, count: int) -> Section:
    training = {"max_steps": count, "batch_size": 1}
    dataset = write_rows(folder, 100)
    return {"progressive_stages": [{"name": "a", "task": "mnli", "dataset": dataset, "training": training}]}


CASES: dict[str, tuple[int, Callable[[Path, int], Section]]] = {
    "rows": (10_000, lambda folder, count: validation(folder, count, 1000)),
    "steps": (3_000, stage),
    "jobs": (500, lambda folder, count: validation(folder, 3 * count, 3)),
}


def measure(drover: Path, case: str, count: int) -> tuple[float, float]:
    """CPU seconds of all the run's processes, and the MiB of the largest."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        experiment = {"base_model": str(ROOT / "tests/fixtures/models/gpt2")}
        (folder / "run.yaml").write_text(
            json.dumps({"experiment": experiment, **CASES[case][1](folder, count)})
        )
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [drover, "run", "run.yaml", "--threads", "1"],
                cwd=folder,
                env={**os.environ, "XDG_CACHE_HOME": scratch},
                stdout=log,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit((folder / "log").read_text())
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default=ROOT / "build/drover")
    drover = parser.parse_args().drover.resolve()
    for case, (count, _) in CASES.items():
        (seconds, mib), (more_seconds, more_mib) = (measure(drover, case, n) for n in (count, 10 * count))
        print(
            f"{count} to {10 * count} {case}: {seconds:.1f} to {more_seconds:.1f} CPU s "
            f"({more_seconds / seconds:.1f}x), {mib:.0f} to {more_mib:.0f} MiB ({more_mib / mib:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
