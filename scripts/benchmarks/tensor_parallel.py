"""One stage on one worker and on teams: its bytes, each worker's peak memory and fetch, and an update's time.

Every run has a coordinator and one-thread workers of its own, with empty caches. --kill kills a member of
each team in mid-stage. --megabits puts each worker behind a link of that speed, and needs root.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import re
import signal
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import network

WORDS = "the a cat dog man woman child sat has is on in near red small ball mat house reads plays".split()
PATIENCE_S = 1800


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SystemExit("the cluster is stuck")
        time.sleep(0.5)
    return value


def family(pid: int) -> list[int]:
    """A worker, and then its executor."""
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for listing in listings for child in listing.read_text().split())]


def peak_mb(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1.024e-3 if found else 0


@dataclass
class Outcome:
    digest: str
    update_s: float
    peaks_mb: list[float]
    log: str


class Cluster(contextlib.ExitStack):
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        super().__init__()
        self.args, self.folder = args, folder
        self.workers: dict[str, subprocess.Popen[bytes]] = {}

    def command(self, machine: int, *words: object) -> list[str]:
        """Machine 0 has the coordinator and the client."""
        prefix = self.args.machines[machine].prefix if self.args.machines else []
        return [*prefix, str(self.args.drover), *map(str, words)]

    def address(self, machine: int) -> str:
        return f"{self.args.machines[machine].address if self.args.machines else '127.0.0.1'}:0"

    def spawn(self, machine: int, *words: object) -> "subprocess.Popen[bytes]":
        command = self.command(machine, *words)
        quiet = subprocess.DEVNULL
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, stdout=quiet, stderr=quiet))
        self.callback(process.kill)
        return process

    def call(self, *words: object) -> str:
        command = self.command(0, *words, "--join", "state/client.join")
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return done.stdout

    def start(self, size: int) -> None:
        self.spawn(0, "coordinator", "--state", "state", "--listen", self.address(0))
        until((self.folder / "state/client.join").exists)
        for _ in range(size):
            self.add_worker()

    def add_worker(self) -> None:
        machine = len(self.workers) + 1
        name = f"w{machine}"
        options = ["--name", name, "--cache", name, "--threads", 1, "--peer-listen", self.address(machine)]
        self.workers[name] = self.spawn(machine, "worker", "--join", "state/worker.join", *options)

    def has_checkpoint(self) -> bool:
        with contextlib.closing(
            sqlite3.connect(f"file:{self.folder}/state/state.db?mode=ro", uri=True)
        ) as db:
            return bool(db.execute("SELECT count(*) FROM checkpoints").fetchone()[0])

    def kill_a_member(self, run: str) -> None:
        """In the third update, which it holds up until the coordinator has a checkpoint."""

        def captain() -> str | None:
            running = json.loads(self.call("status", run, "--json"))["running"]
            return next((j["worker"] for j in running if j["progress"] and j["progress"]["done"] >= 2), None)

        first = until(captain)
        member = next(process for name, process in self.workers.items() if name != first)
        os.kill(family(member.pid)[1], signal.SIGSTOP)
        until(self.has_checkpoint)
        member.kill()
        member.wait()
        self.add_worker()


def write_config(args: argparse.Namespace, folder: Path, size: int, kill: bool) -> None:
    rng = random.Random(0)
    rows = [{"text": " ".join(rng.choices(WORDS, k=args.tokens - 1))} for _ in range(args.rows * args.steps)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    training = {"batch_size": args.rows, "micro_batch_size": args.rows} | ({"save_steps": 1} if kill else {})
    kind = {"finetuning_type": "full"} if args.full else {"adapter_config": {"target_modules": "all-linear"}}
    stage = {"name": "timed", "dataset": {"path": "rows.jsonl"}, "training": training, **kind}
    model = str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    experiment = {"base_model": model, "precision": args.precision, "tensor_parallel": size}
    (folder / "config.yaml").write_text(json.dumps({"experiment": experiment, "progressive_stages": [stage]}))


def run_once(args: argparse.Namespace, size: int, kill: bool) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch, Cluster(args, Path(scratch)) as cluster:
        out = cluster.folder / "out"
        write_config(args, cluster.folder, size, kill)
        cluster.start(size)
        run = cluster.call("submit", "config.yaml").strip()
        if kill:
            cluster.kill_a_member(run)
        cluster.call("wait", run)
        alive = [worker.pid for worker in cluster.workers.values() if worker.poll() is None]
        peaks = [sum(map(peak_mb, family(pid))) for pid in alive]
        cluster.call("fetch", run, "--output", out)
        lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        with next(out.glob("*/timed/*.safetensors")).open("rb") as weights:
            digest = hashlib.file_digest(weights, "sha256").hexdigest()
        update_s = statistics.median(line["avg_batch_cost"] for line in lines[1:])
        return Outcome(digest, update_s, peaks, cluster.call("logs", run))


def describe(outcome: Outcome, kill: bool) -> str:
    if kill:
        resumed = re.search(r"resuming after step \d+", outcome.log)
        if not resumed:
            raise SystemExit(f"the stage did not resume from a checkpoint:\n{outcome.log}")
        return f"a member killed, {resumed[0]}"
    fetched = re.findall(r"fetched (\S+ [MG]iB)" + (" of" if len(outcome.peaks_mb) > 1 else ""), outcome.log)
    peaks = ", ".join(f"{peak:.0f}" for peak in outcome.peaks_mb)
    return f"{outcome.update_s:.2f} s an update; peaks {peaks} MB; fetched {', '.join(fetched)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--full", action="store_true", help="tune the model's own weights, and no adapter")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--rows", type=int, default=4, help="in an update")
    parser.add_argument("--tokens", type=int, default=128, help="in a row")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--kill", action="store_true")
    parser.add_argument("--megabits", type=float, help="a second, each way")
    args = parser.parse_args()
    args.drover = args.build.resolve() / "drover"
    args.machines = []
    if args.megabits:
        os.environ["HF_HUB_OFFLINE"] = "1"  # so the model must be in the hub's cache already
        network.isolate()
        args.machines = [
            network.add_machine(i, args.megabits if i else 0) for i in range(max(args.sizes) + 2)
        ]

    digests = set()
    for size in args.sizes:
        kill = args.kill and size > 1
        outcome = run_once(args, size, kill)
        digests.add(outcome.digest)
        print(f"tensor_parallel {size}: {outcome.digest[:12]}; {describe(outcome, kill)}", flush=True)
    if len(digests) != 1:
        raise SystemExit("the weights differ")


if __name__ == "__main__":
    main()
