"""A model of the engine on many cores, from real tasks that are timed one at a time on one.

The engine cuts its work as it would for each number of threads. Each task's time is its least over the
rounds, and each batch is then played out by the pool's rule. All between batches counts as serial. The
model knows nothing of memory bandwidth, caches shared or not, or clock speeds, so it shows only whether the
work is cut finely enough.
"""

import argparse
import heapq
import sys
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from against_torch import new_adapter
from memory import random_rows
from peers import GPT2, SMOLLM2
from rounds import Engine, Setting, model_folder, prefixed_rows

ROOT = Path(__file__).resolve().parents[2]


def cases(setting: Setting, model: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    def step(rows: list[dict[str, Any]], **job: Any) -> dict[str, Any]:
        return {"work": "train", "batch_size": len(rows), "learning_rate": 1e-4, "rows": rows, **job}

    adapter = new_adapter(setting, model, False)
    yield "LoRA step, 4 x 128", step(random_rows(4, 128), adapter=adapter)
    yield "LoRA step, 4 x 128 in int8", step(random_rows(4, 128), adapter=adapter, precision="int8")
    yield "LoRA step, 1 x 64", step(random_rows(1, 64), adapter=adapter)
    yield "LoRA step, 1 x 1,024", step(random_rows(1, 1024), adapter=adapter)
    yield "LoRA step, 8 x (200 shared + 56)", step(prefixed_rows(8, 200, 56), adapter=adapter)
    yield "Full step, 4 x 128", step(random_rows(4, 128), full=True)
    for length in (32, 512):
        reply = {"work": "generate", "precision": "int8", "new_tokens": 17, "rows": random_rows(1, length)}
        yield f"One reply in int8, after {length} tokens", reply


def batch_seconds(tasks: Sequence[float], threads: int) -> float:
    """As pool.c: a thread takes the tasks that it was dealt, and then those that its neighbours have left."""
    starts = [-(-len(tasks) * lane // threads) for lane in range(threads + 1)]
    unclaimed = starts[:-1]
    free = [(0.0, lane) for lane in range(threads) if starts[lane] < starts[lane + 1]]
    for _ in tasks:
        now, lane = free[0]
        while unclaimed[lane] == starts[lane + 1]:
            lane = (lane + 1) % threads
        heapq.heapreplace(free, (now + tasks[unclaimed[lane]], lane))
        unclaimed[lane] += 1
    return max(free)[0]


def replay(trace: list[float], threads: int, batch_cost_s: float) -> tuple[float, float]:
    """The seconds in all, and those that are serial."""
    serial = shared = 0.0
    at = 0
    while at < len(trace):
        count = int(trace[at + 1])
        serial += trace[at]
        if count:
            shared += batch_cost_s + batch_seconds(trace[at + 2 : at + 2 + count], threads)
        at += 2 + count
    return serial + shared, serial


def record(setting: Setting, job: dict[str, Any], counts: list[int]) -> list[list[float]]:
    """A trace for each number of threads. They take turns, after a round that warms them up."""
    path = setting.scratch / "trace"
    engines = [Engine(setting, **job, threads=threads, trace=path) for threads in counts]
    traces: list[list[array[float]]] = [[] for _ in counts]
    for _ in range(1 + setting.rounds):
        outputs = []
        for engine, rounds in zip(engines, traces, strict=True):
            outputs.append(engine()[1])
            rounds.append(array("d", path.read_bytes()))
        if any(other != outputs[0] for other in outputs):
            raise SystemExit("the outputs depend on the number of threads")
    for engine in engines:
        engine.process.communicate()
    return [[min(times) for times in zip(*rounds[1:], strict=True)] for rounds in traces]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--model", help="default: GPT-2 and SmolLM2-135M")
    parser.add_argument("--only", default="", help="the cases whose title has this")
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--batch-us", type=float, default=1, help="what starting and ending a batch is taken to cost"
    )
    args = parser.parse_args()
    print(f"A model, not a measurement: times one thread's speed, at {args.batch_us:g} us a batch.")
    for name in [args.model] if args.model else [GPT2, SMOLLM2]:
        with tempfile.TemporaryDirectory() as scratch:
            setting = Setting(args.build.resolve(), Path(scratch), 1, args.rounds, None, None)
            model = model_folder(name)
            for title, job in cases(setting, model):
                if args.only not in title:
                    continue
                alone, *traces = record(setting, {"model": model, **job}, [1, *args.threads])
                one = replay(alone, 1, 0)[0]
                figures = []
                for threads, trace in zip(args.threads, traces, strict=True):
                    seconds, serial = replay(trace, threads, args.batch_us / 1e6)
                    figures.append(f"{one / seconds:.1f} on {threads} ({serial / seconds:.0%} serial)")
                print(f"{name}, {title}: {', '.join(figures)}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
