"""Links between workers: how fast a model `spread`s, the coordinator's `memory` meanwhile, and the bytes of
`gradients`. Each machine is a network namespace, so it needs root."""

import argparse
import contextlib
import hashlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import peak_mb, started
from data_parallel import WORDS
from network import Machine, add_machine, isolate

GIGABIT_BYTES_PER_S = 117e6  # after Ethernet's, IP's and TCP's headers
WARM_UP_STEPS = 2  # while the helpers join


def until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.02)


@dataclass
class Cluster:
    drover: Path
    folder: Path
    head: Machine
    pid: int  # the coordinator's

    def call(self, *args: object) -> str:
        command = [*self.head.prefix, self.drover, *args, "--join", self.folder / "state/client.join"]
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return done.stdout

    def submit(self, config: dict[str, Any]) -> str:
        (self.folder / "config.yaml").write_text(json.dumps(config))
        return self.call("submit", self.folder / "config.yaml").strip()


@contextlib.contextmanager
def cluster(
    build: Path, head: Machine, workers: Sequence[Machine], linked: bool, *options: object
) -> Iterator[Cluster]:
    drover = build.resolve() / "drover"
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        listen = ["--state", folder / "state", "--listen", f"{head.address}:0"]
        coordinator = stack.enter_context(started(*head.prefix, drover, "coordinator", *listen))
        if not coordinator.stdout or not coordinator.stdout.readline():
            raise SystemExit("the coordinator did not start")
        for i, machine in enumerate(workers):
            own = ["--name", f"w{i}", "--cache", folder / f"cache{i}", "--threads", 1, "--allow-commands"]
            own += ["--join", folder / "state/worker.join", *(["--peer-listen", "0.0.0.0:0"] * linked)]
            stack.enter_context(started(*machine.prefix, drover, "worker", *own, *options))
        made = Cluster(drover, folder, head, coordinator.pid)
        until(lambda: len(json.loads(made.call("workers", "--json"))["workers"]) == len(workers))
        yield made


def hand_out(made: Cluster, workers: int, size: int, script: str = "true") -> tuple[float, str]:
    """Gives each worker a job that needs one file, which stands for a model. Returns the time from the
    submission until all have it, and the run."""
    data = os.urandom(size)
    (made.folder / "model.bin").write_bytes(data)
    command = {
        "argv": ["sh", "-c", script, "{n}"],
        "parameters": {"n": list(range(workers))},
        "files": ["model.bin"],
    }
    if script != "true":
        command["outputs"] = ["result.bin"]
    copies = [made.folder / f"cache{i}/blobs" / hashlib.sha256(data).hexdigest() for i in range(workers)]
    run = made.submit({"precision_sweep": {"workloads": ["command"], "command": command}})
    start = time.perf_counter()
    until(lambda: all(copy.exists() for copy in copies))
    return time.perf_counter() - start, run


def spread(args: argparse.Namespace) -> None:
    workers, size = args.workers or 12, int(1e6 * args.megabytes)
    head, *machines = (add_machine(i, args.megabits) for i in range(workers + 1))
    print(f"{args.megabytes} MB to {workers} workers, on links of {args.megabits} Mbit/s")
    for linked in [True, False] * args.rounds:
        with cluster(args.build, head, machines, linked) as made:
            before = head.traffic()[0]
            seconds, _ = hand_out(made, workers, size)
            copies = (head.traffic()[0] - before) / size
            way = "with" if linked else "without"
            print(f"  {way} links: all ready in {seconds:.1f} s; the coordinator sent {copies:.2f} copies")


def memory(args: argparse.Namespace) -> None:
    """Without links, which is the worst case. Each worker then uploads a result of the same size."""
    size = int(1e6 * args.megabytes)
    head, machine = add_machine(0), add_machine(1)
    print(f"The coordinator's memory, with {args.megabytes} MB to and from each worker")
    for workers in [args.workers] if args.workers else [10, 40, 160]:
        with cluster(args.build, head, [machine] * workers, False) as made:
            idle = peak_mb(made.pid)
            _, run = hand_out(made, workers, size, "cat model.bin > result.bin; echo $0 >> result.bin")
            made.call("wait", run)
            print(f"  {workers} workers: {peak_mb(made.pid):.0f} MB at the peak, {idle:.0f} MB before")


def modelled_speed_up(workers: int, micro_batches: int, micro_batch_s: float, level_bytes: float) -> float:
    """The leader's link is the busiest. For each doubling of the workers it carries `level_bytes`: the
    weights out before the helpers start, and a sum in after they finish. Nothing is taken to overlap."""
    network_s = (workers - 1).bit_length() * level_bytes / GIGABIT_BYTES_PER_S
    return micro_batches * micro_batch_s / (micro_batches / workers * micro_batch_s + network_s)


def print_model(level_bytes: float) -> None:
    print(f"A model, not a measurement: gigabit Ethernet, {level_bytes / 1e6:.2f} MB for each doubling")
    print("  workers  micro-batches  leader's MB  speed-up at 0.5 s  at 2 s")
    for workers, micro_batches in [(8, 16), (8, 64), (32, 64)]:
        fast, slow = (modelled_speed_up(workers, micro_batches, s, level_bytes) for s in (0.5, 2))
        megabytes = (workers - 1).bit_length() * level_bytes / 1e6
        print(f"  {workers:7}  {micro_batches:13}  {megabytes:11.1f}  {fast:17.1f}  {slow:6.1f}")


def gradients(args: argparse.Namespace) -> None:
    """Only bytes are measured, so the rows are short, and the workers share a cache and the cores."""
    workers, count = args.workers or 8, args.micro_batches
    head, *machines = (add_machine(i) for i in range(workers + 1))
    with (
        tempfile.TemporaryDirectory() as common,
        cluster(args.build, head, machines, not args.relay, "--cache", common) as made,
    ):
        rng = random.Random(0)
        rows = [
            {"prompt": " ".join(rng.choices(WORDS, k=3)), "completion": " the ball"} for _ in range(count)
        ]
        (made.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        training = {"batch_size": count, "micro_batch_size": 1, "data_parallel": workers}
        adapter = {"r": 8, "target_modules": ["c_attn", "c_proj"]}

        def train(steps: int) -> str:
            stage = {
                "name": "s",
                "dataset": {"path": "rows.jsonl"},
                "adapter_config": adapter,
                "training": training | {"max_steps": steps},
            }
            run = made.submit({"experiment": {"base_model": args.model}, "progressive_stages": [stage]})
            made.call("wait", run)
            return run

        train(WARM_UP_STEPS)  # for the model to be fetched and loaded
        before = [machine.traffic() for machine in (head, *machines)]
        run = train(WARM_UP_STEPS + args.steps)
        after = [machine.traffic() for machine in (head, *machines)]
        summary = json.loads(made.call("fetch", run, "--output", made.folder / "out", "--json"))
        lines = [json.loads(line) for line in (made.folder / "out/metrics.jsonl").read_text().splitlines()]
    moved = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(before, after, strict=True)]
    leader = [line["exchanged_bytes"] / 1e6 for line in lines[WARM_UP_STEPS:]]
    helped = statistics.mean(line["helped_micro_batches"] for line in lines[WARM_UP_STEPS:])
    # The counters span the warm-up too, in which fewer may have taken part.
    updates = sum(line["exchanged_bytes"] / 1e6 for line in lines) / statistics.mean(leader)
    busiest = max(map(sum, moved[1:])) / updates
    adapter_mb = 4 * summary["stages"][0]["trainable_parameters"] / 1e6
    print(f"{workers} workers, {adapter_mb:.2f} MB of adapter; helpers did {helped:.1f} of {count}")
    print("In MB an update:")
    print(f"  exchanged_bytes: {statistics.mean(leader):.1f} ({min(leader):.1f} to {max(leader):.1f})")
    print(f"  on the wire, to and from the busiest worker: {busiest / 1e6:.1f}")
    print(f"  sent by all workers: {sum(sent for sent, _ in moved[1:]) / updates / 1e6:.1f}")
    print(f"  to and from the coordinator: {sum(moved[0]) / updates / 1e6:.2f}")
    if not args.relay:
        print_model(busiest / (workers - 1).bit_length())


def main() -> None:
    parts = {"spread": spread, "memory": memory, "gradients": gradients}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument(
        "--workers", type=int, help="default: 12 for spread; 10, 40 and 160 for memory; 8 for gradients"
    )
    parser.add_argument("--megabytes", type=float, default=20, help="of the file, for spread and memory")
    parser.add_argument("--megabits", type=float, default=50, help="of each link, for spread")
    parser.add_argument("--rounds", type=int, default=1, help="for spread")
    parser.add_argument(
        "--model", default="openai-community/gpt2", help="for gradients, as are the next three"
    )
    parser.add_argument("--micro-batches", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--relay", action="store_true", help="without links")
    args = parser.parse_args()
    # The namespaces reach no hub, so the model is first brought into the cache.
    if args.part == "gradients" and not Path(args.model).is_dir() and os.getpid() != 1:
        subprocess.run(
            [
                args.build / "drover",
                "generate",
                "--model",
                args.model,
                "--prompt",
                "a",
                "--max-new-tokens",
                "1",
            ],
            check=True,
            stdout=subprocess.DEVNULL,
        )
    args.model = str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    os.environ["HF_HUB_OFFLINE"] = "1"
    isolate()
    parts[args.part](args)


if __name__ == "__main__":
    main()
