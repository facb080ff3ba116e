"""Times this build's engine beside another build's, interleaved, and compares peak memory and outputs.

    scripts/bench against_build --other ../release/build

The other build needs its `benchmarks` target. Fails if any output differs, but for those of int8 and
the last digits of losses behind a shared prefix, which have changed since release 0.1.
"""

import argparse
import math
import os
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from against_torch import new_adapter, premise_rows
from memory import peak_mib, random_rows
from nets import WORDS, ResNet18, Seq2Seq, bucket, values
from peers import GPT2, SMOLLM2
from rounds import Contender, Engine, Outputs, Setting, interleave, model_folder, prefixed_rows
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
Case = tuple[str, dict[str, Any]]


def transformer_cases(setting: Setting) -> Iterator[Case]:
    for name in (GPT2, SMOLLM2):
        model, short = model_folder(name), name.split("/")[1]
        step = {"work": "train", "batch_size": 4, "learning_rate": 1e-4, "rows": random_rows(4, 128)}
        step |= {"model": model, "adapter": new_adapter(setting, model, False)}
        yield f"{short}, LoRA step", step
        shared = {"batch_size": 8, "rows": prefixed_rows(8, 200, 56), "tolerance": 1e-4}
        yield f"{short}, LoRA step behind a shared prefix", step | shared
        if name == SMOLLM2:
            yield (
                f"{short}, LoRA step of 2,048 tokens",
                step | {"batch_size": 1, "rows": random_rows(1, 2048)},
            )
        scoring = {"work": "classify", "model": model, "precision": "int8", "tolerance": math.inf}
        scoring |= {"adapter": new_adapter(setting, model, True), "rows": premise_rows(setting, model, 30)}
        yield f"{short}, scoring MNLI in int8", scoring
        reply = {"model": model, "work": "generate"}
        yield f"{short}, prompt of 512", {**reply, "rows": random_rows(1, 512)}
        for precision in ("fp32", "bf16", "int8"):
            job = {**reply, "new_tokens": 32, "precision": precision}
            job["tolerance"] = math.inf if precision == "int8" else 0  # it is not release 0.1's int8
            for length in (32, 512):
                yield (
                    f"{short}, 32 new tokens after {length} in {precision}",
                    job | {"rows": random_rows(1, length)},
                )


def net_cases(setting: Setting) -> Iterator[Case]:
    def net(arrays: dict[str, torch.Tensor]) -> dict[str, Any]:
        folder = Path(tempfile.mkdtemp(dir=setting.scratch))
        save_file({name: value.contiguous() for name, value in arrays.items()}, folder / "net.safetensors")
        return {"program": "net_rounds", "folder": folder}

    sizes = {"source_words": WORDS[0], "target_words": WORDS[1], "layers": 2, "width": 512, "batch_size": 32}
    job = {"pairs": bucket(random.Random(0), 32, 15), "dropout": 0.2, "max_norm": 5, **sizes}
    yield "seq2seq", net(Seq2Seq(WORDS, 2, 512, 0.2, 0.1).arrays(values)) | job
    for count, side, channels in ((4, 224, 3), (64, 28, 1)):
        resnet = ResNet18(channels, 10)
        arrays = (
            resnet.arrays(values) | resnet.statistics() | {"images": torch.rand(count, side, side, channels)}
        )
        job = {"image_size": side, "channels": channels, "classes": 10, "batch_size": count}
        yield f"ResNet-18 at {side} pixels", net(arrays) | job | {"labels": [i % 10 for i in range(count)]}


def by_cpu_time(engine: Engine) -> Contender:
    def used() -> float:
        return int(Path(f"/proc/{engine.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def once() -> tuple[float, Outputs]:
        start = used()
        outputs = engine()[1]
        return used() - start, outputs

    return once


def compare(title: str, job: dict[str, Any], setting: Setting, args: argparse.Namespace) -> bool:
    job = dict(job)
    tolerance = job.pop("tolerance", 0)
    engines = {"ours": Engine(setting, **job), "other": Engine(replace(setting, build=args.other), **job)}
    clocks = {name: by_cpu_time(engine) if args.cpu_time else engine for name, engine in engines.items()}
    ours, other = interleave(clocks, setting.rounds).values()
    ratios = [a / b for a, b in zip(ours.seconds, other.seconds, strict=True)]
    peaks = [peak_mib(engine.process.pid) for engine in engines.values()]
    for engine in engines.values():
        engine.process.communicate()
    pairs = zip(chain(*ours.outputs), chain(*other.outputs), strict=True)
    gap = max(abs(a - b) for a, b in pairs)
    print(
        f"{title}: {statistics.median(ratios):.3f} of the other's time "
        f"({min(ratios):.2f} to {max(ratios):.2f}), {peaks[0] / peaks[1]:.3f} of its {peaks[1]:.0f} MiB, "
        f"{'the same' if gap == 0 else 'other' if gap <= tolerance else 'WRONG'} outputs",
        flush=True,
    )
    return gap <= tolerance


def main() -> int:
    groups = {"transformers": transformer_cases, "nets": net_cases}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--other", type=Path, required=True)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--only", choices=groups)
    parser.add_argument("--title", default="", help="only the cases whose title has this")
    parser.add_argument("--mnli", type=Path, help="the matched set as JSON Lines; default: from the hub")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; uses one thread")
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        threads = 1 if args.cpu_time else args.threads
        setting = Setting(args.build.resolve(), Path(scratch), threads, args.rounds, args.mnli, None)
        chosen = [groups[args.only]] if args.only else groups.values()
        same = [
            compare(title, job, setting, args)
            for cases in chosen
            for title, job in cases(setting)
            if args.title in title
        ]
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main())
