#!/usr/bin/env python3
"""Hands a finished run to TensorBoard and to W&B (offline), and a live coordinator's /metrics to promtool.

Needs `pip install tensorboard wandb`, and promtool on PATH. The run must have stages and validation.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).resolve().parents[1]
HOSTILE = '<script>=SUM(A1) "q" \\ \n \x1b[2J'


def as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def check_tensorboard(folder: Path, summary: dict[str, Any]) -> None:
    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    for name in (stage["name"] for stage in summary["stages"]):
        expected = [(line["step"], as_float32(line["loss"])) for line in lines if line["stage"] == name]
        assert [(event.step, event.value) for event in events.Scalars(f"{name}/loss")] == expected
    for row in summary["validation"]:
        (event,) = events.Scalars("validation/{target}/{split}.{precision}/accuracy".format(**row))
        assert event.value == as_float32(row["accuracy"])
    print(f"TensorBoard read {len(events.Tags()['scalars'])} tags, with all {len(lines)} losses")


def check_wandb(folder: Path, summary: dict[str, Any], scratch: Path) -> None:
    places = dict.fromkeys(
        ["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"], str(scratch)
    )
    env = {**os.environ, **places, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, str(ROOT / "scripts/send_to_wandb.py"), str(folder)]
    subprocess.run(command, env=env, check=True)
    (log,) = scratch.glob("wandb/offline-run-*/*.wandb")
    value = json.dumps(summary["validation_accuracy"]).encode()
    # A summary item is a protobuf message: the key, then the value's JSON as field 16.
    assert b"validation_accuracy\x82\x01" + bytes([len(value)]) + value in log.read_bytes()
    print("W&B wrote an offline run with validation_accuracy in its summary")


def scrape_while_busy(drover: str, url: str, scratch: Path) -> bytes:
    (scratch / HOSTILE).symlink_to(ROOT / "tests/fixtures/models/gpt2")  # it names the job
    config = scratch / "hostile.yaml"
    config.write_text(json.dumps({"precision_sweep": {"models": [HOSTILE], "repeats": 1000}}))
    subprocess.run([drover, "submit", config, "--join", scratch / "client.join"], check=True)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        metrics: bytes = opener.open(url.replace("/?", "/metrics?")).read()
        if b"SUM(A1)" in metrics:
            return metrics
        time.sleep(0.1)
    raise SystemExit("the job never showed in /metrics")


def check_promtool(drover: str, scratch: Path) -> None:
    serve = [drover, "coordinator", "--state", str(scratch), "--http", "0"]
    work = [
        drover,
        "worker",
        "--join",
        f"{scratch}/worker.join",
        "--threads",
        "1",
        "--cache",
        f"{scratch}/cache",
    ]
    started = [subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)]
    try:
        assert started[0].stdout
        url = started[0].stdout.readline().split()[-1]
        started.append(subprocess.Popen(work, text=True))
        metrics = scrape_while_busy(drover, url, scratch)
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    print(f"promtool accepted {len(metrics.splitlines())} lines")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a run's output folder")
    parser.add_argument("--drover", default=str(ROOT / "build/drover"))
    args = parser.parse_args()
    summary = json.loads((args.folder / "summary.json").read_text())
    check_tensorboard(args.folder, summary)
    with tempfile.TemporaryDirectory() as scratch:
        check_wandb(args.folder, summary, Path(scratch))
        check_promtool(args.drover, Path(scratch))


if __name__ == "__main__":
    main()
