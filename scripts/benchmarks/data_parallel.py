"""Times two one-thread workers on one stage beside two separate runs."""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rounds import Outputs, interleave, report

MICRO_BATCHES = 16
WARM_UP_STEPS = 2  # while the helper loads its model
WORDS = "the a cat dog man woman child sat has is on in near red small ball mat house reads plays".split()


@dataclass
class Bench:
    drover: Path
    scratch: Path
    config: Path

    def run(self, copies: int, workers: int) -> list[Path]:
        """Starts the runs together, each with state of its own so that nothing is cached."""
        folders = [Path(tempfile.mkdtemp(dir=self.scratch)) for _ in range(copies)]
        command = [str(self.drover), "run", str(self.config), "--workers", str(workers), "--threads", "1"]
        runs = [
            subprocess.Popen(
                [*command, "--set", f"experiment.output_dir={folder}"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            for folder in folders
        ]
        logs = [run.communicate()[1] for run in runs]
        if any(run.returncode for run in runs):
            raise SystemExit("".join(logs))
        return folders


def write_config(scratch: Path, args: argparse.Namespace) -> Path:
    """Rows of 32 to 96 words, so that micro-batches are unequal, as they are with real data."""
    rng = random.Random(0)
    batch_size = MICRO_BATCHES * args.micro_batch_size
    rows = [
        {"prompt": " ".join(rng.choices(WORDS, k=rng.randint(24, 88))), "completion": " the red ball" * 3}
        for _ in range(batch_size * (WARM_UP_STEPS + args.steps))
    ]
    (scratch / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    stage = {
        "name": "timed",
        "dataset": {"path": "rows.jsonl"},
        "adapter_config": {"r": 8, "target_modules": args.targets},
        "training": {"batch_size": batch_size, "micro_batch_size": args.micro_batch_size, "data_parallel": 2},
    }
    model = str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    config = scratch / "config.yaml"
    config.write_text(json.dumps({"experiment": {"base_model": model}, "progressive_stages": [stage]}))
    return config


def timed_lines(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()][WARM_UP_STEPS:]


def update_seconds(folders: list[Path]) -> float:
    """The time for one update at the runs' combined rate."""
    means = [statistics.mean(line["avg_batch_cost"] for line in timed_lines(f)) for f in folders]
    return 1 / sum(1 / float(mean) for mean in means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--targets", nargs="+", default=["c_attn", "c_proj"])
    parser.add_argument("--micro-batch-size", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4, help="timed updates in a round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.build.resolve() / "drover", Path(scratch), write_config(Path(scratch), args))
        shared: list[Path] = []
        apart: list[Path] = []

        def run(copies: int, workers: int, folders: list[Path]) -> tuple[float, Outputs]:
            folders += bench.run(copies, workers)
            return update_seconds(folders[-copies:]), []

        contenders = {"one stage": lambda: run(1, 2, shared), "two runs": lambda: run(2, 1, apart)}
        records = interleave(dict(contenders), args.rounds, warm_up=False)
        if len({(f / "adapters/timed/adapter_model.safetensors").read_bytes() for f in shared + apart}) != 1:
            raise SystemExit("the adapters differ, so the times are not of the same work")
        report(f"An update of {MICRO_BATCHES} micro-batches", records, "one stage", "two runs")

        lines = [line for folder in shared for line in timed_lines(folder)]
        helped = statistics.mean(line["helped_micro_batches"] for line in lines)
        exchanged = statistics.mean(line["exchanged_bytes"] for line in lines)
        print(f"  the adapters are identical; the helper did {helped:.1f}, for {exchanged:,.0f} bytes")


if __name__ == "__main__":
    main()
