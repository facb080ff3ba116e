"""Interleaved timing. A shared machine's speed swings within minutes, so only ratios within a round count."""

import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Outputs = list[float]
Contender = Callable[[], tuple[float, Outputs]]  # does the work once: its seconds, and what it computed

SETTLE_S = 0.25  # for the last contender's threads to stop spinning


@dataclass
class Setting:
    build: Path
    scratch: Path
    threads: int
    rounds: int
    mnli: Path | None
    adapter: Path | None
    pairs: Path | None = None


@dataclass
class Record:
    seconds: list[float] = field(default_factory=list)
    outputs: list[Outputs] = field(default_factory=list)


class Engine:
    """Drover's engine, in a process that keeps its model between rounds and ends with this one."""

    def __init__(self, setting: Setting, program: str = "engine_rounds", **job: Any) -> None:
        with tempfile.NamedTemporaryFile("w", dir=setting.scratch, delete=False) as file:
            json.dump({"threads": setting.threads, **job}, file, default=str)
        command = [setting.build / program, Path(file.name)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self) -> tuple[float, Outputs]:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        return answer["seconds"], answer["outputs"]


def timed(work: Callable[[], Outputs]) -> Contender:
    def once() -> tuple[float, Outputs]:
        start = time.perf_counter()
        outputs = work()
        return time.perf_counter() - start, outputs

    return once


def interleave(contenders: dict[str, Contender], rounds: int, warm_up: bool = True) -> dict[str, Record]:
    """Every other round runs in reverse. A warm-up round gives outputs but no times."""
    records = {name: Record() for name in contenders}
    for index in range(-1 if warm_up else 0, rounds):
        for name in list(contenders)[:: -1 if index % 2 else 1]:
            time.sleep(SETTLE_S)
            seconds, outputs = contenders[name]()
            records[name].outputs.append(outputs)
            if index >= 0:
                records[name].seconds.append(seconds)
    return records


def fastest(records: dict[str, Record], names: Iterable[str]) -> str:
    return min(names, key=lambda name: statistics.median(records[name].seconds))


def report(title: str, records: dict[str, Record], ours: str, peer: str) -> None:
    mine, theirs = records[ours].seconds, records[peer].seconds
    ratios = [b / a for a, b in zip(mine, theirs, strict=True)]
    print(
        f"{title}: {ours} is {statistics.median(ratios):.2f}x {peer} "
        f"({min(ratios):.2f} to {max(ratios):.2f}; "
        f"{statistics.median(mine):.3f} s against {statistics.median(theirs):.3f} s, {len(ratios)} rounds)",
        flush=True,
    )


def require_close(what: str, ours: Outputs, theirs: Outputs, tolerance: float) -> None:
    worst = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    if not worst <= tolerance:
        raise SystemExit(f"{what} differ by {worst:.2g}, so the times are not of the same work")
    print(f"  {what} agree within {worst:.1g}", flush=True)


def prefixed_rows(count: int, shared: int, own: int) -> list[dict[str, Any]]:
    """Random rows behind one prefix, which is not graded."""
    draw = random.Random(0)
    prefix, *ends = ([draw.randrange(100, 30000) for _ in range(size)] for size in [shared] + [own] * count)
    return [{"ids": prefix + end, "graded_from": shared} for end in ends]


def model_folder(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name).resolve()
    wanted = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
