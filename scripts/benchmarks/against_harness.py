"""ARC-Easy with GPT-2 in fp32, beside lm-evaluation-harness at its best batch size.

    scripts/bench against_harness [--data easy_test.jsonl] [--rows 200] [--rounds 3]

Drover's time is that of a whole `drover eval` with no cached job: it starts its cluster, loads the model and
writes the report. The harness is timed once Python has imported it and the model is loaded. Its batch size is
the one that is fastest on the first --trial-rows.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rounds import Outputs, fastest, interleave, model_folder, report, require_close, timed

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts/reference"))
import harness  # noqa: E402


def hub_rows(scratch: Path) -> Path:
    import datasets

    datasets.load_dataset("allenai/ai2_arc", "ARC-Easy", split="test").to_json(scratch / "test.jsonl")
    return scratch / "test.jsonl"


def scores(rows: list[Any]) -> Outputs:
    return [score for row in rows for score in row["loglikelihoods"]]


def run_harness(model: Any, batch_size: int, data: Path, rows: int) -> Outputs:
    model.batch_size_per_gpu = batch_size
    return scores(harness.evaluate_copy(model, "arc_easy", data, limit=rows)["rows"])


def run_drover(arguments: argparse.Namespace, model: Path, data: Path, scratch: Path) -> Outputs:
    output = Path(tempfile.mkdtemp(dir=scratch))
    command = [arguments.build / "drover", "eval", "--model", model, "--tasks", "arc_easy", "--dataset", data]
    command += ["--limit", arguments.rows, "--threads", arguments.threads, "--output", output]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    (samples,) = output.glob("tasks/*/arc_easy.fp32.jsonl")
    return scores([json.loads(line) for line in samples.read_text().splitlines()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--data", type=Path, help="the test set as JSON Lines; by default the hub's")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--trial-rows", type=int, default=32)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[4, 8, 16, 32, 64])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(arguments.threads)

    with tempfile.TemporaryDirectory() as scratch:
        data = arguments.data.resolve() if arguments.data else hub_rows(Path(scratch))
        folder = model_folder(arguments.model)
        model = harness.load_model(str(folder))
        run_harness(model, 1, data, 1)
        trial = partial(run_harness, model, data=data, rows=arguments.trial_rows)
        trials = interleave(
            {str(n): timed(partial(trial, n)) for n in arguments.batch_sizes}, 1, warm_up=False
        )
        print("  batch sizes:", ", ".join(f"{n}: {record.seconds[0]:.1f} s" for n, record in trials.items()))
        best = int(fastest(trials, trials))

        peer = f"lm-evaluation-harness at batch size {best}"
        contenders = {
            "drover": timed(partial(run_drover, arguments, folder, data, Path(scratch))),
            peer: timed(partial(run_harness, model, best, data, arguments.rows)),
        }
        records = interleave(contenders, arguments.rounds, warm_up=False)
        report(f"{arguments.rows} rows of ARC-Easy on {arguments.threads} threads", records, "drover", peer)
        require_close("log-likelihoods", records["drover"].outputs[0], records[peer].outputs[0], 1e-3)


if __name__ == "__main__":
    main()
