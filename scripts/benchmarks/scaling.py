"""Shows how a whole command's CPU time and peak memory grow at ten times each size that users choose.

The model is the tests' tiny GPT-2, so that all but the arithmetic weighs as much as it can.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LABELS = ["entailment", "neutral", "contradiction"]

Arguments = list[str]


def run(folder: Path, **sections: Any) -> Arguments:
    experiment = {"base_model": str(ROOT / "tests/fixtures/models/gpt2")}
    (folder / "run.yaml").write_text(json.dumps({"experiment": experiment, **sections}))
    return ["run", "run.yaml", "--threads", "1"]


def write_rows(folder: Path, count: int, labels: list[str] = LABELS) -> str:
    path = folder / "rows.jsonl"
    with path.open("w") as out:
        for i in range(count):
            row = {"premise": f"cat {i // 3}", "hypothesis": f"dog {i}", "label": labels[i % len(labels)]}
            print(json.dumps(row), file=out)
    return str(path)


def validation(folder: Path, count: int, shard_rows: int) -> Arguments:
    splits = {"dev": write_rows(folder, count)}
    return run(folder, mnli_validation={"splits": splits, "shard_rows": shard_rows})


def stage(task: str, dataset: str, steps: int, **keys: Any) -> list[dict[str, Any]]:
    training = {"max_steps": steps, "batch_size": 1}
    return [{"name": "a", "task": task, "dataset": dataset, "training": training, **keys}]


def steps(folder: Path, count: int) -> Arguments:
    return run(folder, progressive_stages=stage("mnli", write_rows(folder, 100), count))


def labels(folder: Path, count: int) -> Arguments:
    """The rows stay as many, since each one's result holds a logit for every label."""
    rows = write_rows(folder, 10_000, [f"label {i}" for i in range(count)])
    held_out = {"path": rows, "limit": 200}
    return run(folder, progressive_stages=stage("classify", rows, 200, eval_dataset=held_out))


def tasks(folder: Path, count: int) -> Arguments:
    task = {
        "output_type": "multiple_choice",
        "dataset": write_rows(folder, 6),
        "doc_to_choice": LABELS,
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    listed = [{"task": f"t{i}", "doc_to_text": f"{i}: {{{{premise}}}}", **task} for i in range(count)]
    return run(folder, evaluation={"tasks": listed})


def trials(folder: Path, count: int) -> Arguments:
    rows = write_rows(folder, 6)
    space = {"progressive_stages.0.training.learning_rate": {"log_uniform": [1e-5, 1e-2]}}
    search = {"trials": count, "space": space, "halving": {"rungs": 2}}
    return run(folder, progressive_stages=stage("mnli", rows, 9, eval_dataset=rows), search=search)


def history(folder: Path, count: int) -> Arguments:
    """Made-up runs of 20 commands, which get faster by a fifth half way."""
    rng = random.Random(0)
    for number in range(count):
        level = 1 if number < count / 2 else 0.8
        row = {"workload": "command", "worker": "a", "cpu": "Acme"}
        sweep = [
            {**row, "parameters": {"size": i}, "median_s": level * rng.gauss(1, 0.03)} for i in range(20)
        ]
        out = folder / "runs" / str(number)
        out.mkdir(parents=True)
        summary = {"format": 1, "status": "succeeded", "name": "nightly", "sweep": sweep}
        (out / "summary.json").write_text(json.dumps(summary))
        (out / "timeline.json").write_text(json.dumps({"submitted_unix_ms": 1_700_000_000_000 + number}))
    return ["history", "runs", "--threshold", "10", "--html", "history.html"]


# The usual count, and what writes the inputs into a folder and returns the command.
CASES: dict[str, tuple[int, Callable[[Path, int], Arguments]]] = {
    "rows": (10_000, lambda folder, count: validation(folder, count, 1000)),
    "steps": (3_000, steps),
    "jobs": (500, lambda folder, count: validation(folder, 3 * count, 3)),
    "labels": (1_000, labels),
    "tasks": (100, tasks),
    "trials": (30, trials),
    "history": (200, history),
}


def measure(drover: Path, case: str, count: int) -> tuple[float, float]:
    """CPU seconds of all the command's processes, and the MiB of the largest."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        arguments = CASES[case][1](folder, count)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [drover, *arguments],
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
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    for case in options.cases:
        drover, count = options.drover.resolve(), CASES[case][0]
        (seconds, mib), (more_seconds, more_mib) = (measure(drover, case, n) for n in (count, 10 * count))
        print(
            f"{count} to {10 * count} {case}: {seconds:.2f} to {more_seconds:.2f} CPU s "
            f"({more_seconds / seconds:.1f}x), {mib:.0f} to {more_mib:.0f} MiB ({more_mib / mib:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
