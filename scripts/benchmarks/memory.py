"""Peak resident memory: a LoRA step of 8 x 512 tokens beside PyTorch's, and generation in each precision."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from peers import GPT2, SMOLLM2
from rounds import Engine, Outputs, Setting, model_folder, require_close

Measure = tuple[float, Outputs]  # the peak in MiB, and what was computed


def peak_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def random_rows(count: int, length: int) -> list[dict[str, Any]]:
    draw = random.Random(0)
    return [
        {"ids": [draw.randrange(100, 30000) for _ in range(length)], "graded_from": 1} for _ in range(count)
    ]


def ours(setting: Setting, **job: Any) -> Measure:
    engine = Engine(setting, **job)
    _, outputs = engine()
    peak = peak_mib(engine.process.pid)
    engine.process.communicate()
    return peak, outputs


def torch_step(setting: Setting, folder: Path, rows: list[dict[str, Any]]) -> tuple[Path, Measure]:
    """Runs in a process of its own, and leaves the adapter that it started from."""
    import against_torch
    import torch

    torch.set_num_threads(setting.threads)
    adapter = against_torch.new_adapter(setting, folder, head=False)
    losses = against_torch.TorchSteps(folder, adapter, rows, len(rows), "tuned")()
    return adapter, (peak_mib(os.getpid()), losses)


def lora_step(setting: Setting) -> bool:
    folder, rows = model_folder(SMOLLM2), random_rows(8, 512)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        adapter, (their_peak, their_losses) = pool.submit(torch_step, setting, folder, rows).result()
    peak, losses = ours(setting, work="train", model=folder, adapter=adapter, rows=rows, batch_size=len(rows))
    print(
        f"{SMOLLM2}, a LoRA step of 8 x 512 graded tokens in fp32: {peak:.0f} MiB, "
        f"{peak / their_peak:.2f} of PyTorch's {their_peak:.0f} MiB"
    )
    require_close("losses", losses, their_losses, 1e-3)
    return peak < 0.5 * their_peak


def generation(setting: Setting) -> bool:
    job = {"work": "generate", "model": model_folder(GPT2), "rows": random_rows(1, 32), "new_tokens": 32}
    peaks = {name: ours(setting, **job, precision=name)[0] for name in ("fp32", "bf16", "fp16", "int8")}
    for name, peak in peaks.items():
        print(f"{GPT2}, 32 tokens after 32 in {name}: {peak:.0f} MiB, {peak / peaks['fp32']:.2f} of fp32")
    return max(peaks["bf16"], peaks["fp16"]) < 0.7 * peaks["fp32"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    os.environ.update(
        TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1", PYTHONWARNINGS="ignore"
    )
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(args.build.resolve(), Path(scratch), args.threads, 1, None, None)
        return int(not all([generation(setting), lora_step(setting)]))


if __name__ == "__main__":
    sys.exit(main())
