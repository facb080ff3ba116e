"""Times the engine beside its peers, in interleaved rounds on the same inputs and threads."""

import argparse
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

from rounds import Setting

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

CASES = {
    "short_step": ("against_torch", [GPT2, SMOLLM2]),
    "mnli_step": ("against_torch", [GPT2, SMOLLM2]),
    "integer_step": ("integers", [GPT2, SMOLLM2]),
    "full_step": ("against_trainers", [GPT2]),
    "dpo_step": ("against_trainers", [SMOLLM2]),
    "mnli_scoring": ("against_torch", [GPT2]),
    "encoder_scoring": ("integers", ["distilbert/distilbert-base-uncased-finetuned-sst-2-english"]),
    "start_up": ("against_torch", [GPT2]),
    "generation": ("against_llama", [GPT2, SMOLLM2]),
    "int4_quality": ("against_llama", [GPT2, SMOLLM2]),
    "uneven_replies": ("replies", [GPT2, SMOLLM2]),
    "drafting": ("replies", [SMOLLM2]),
}


def run_case(case: str, model: str, args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(
            args.build.resolve(),
            Path(scratch),
            args.threads,
            args.rounds,
            args.mnli,
            args.adapter,
            args.pairs,
        )
        getattr(importlib.import_module(CASES[case][0]), case)(setting, model)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", help="in place of each case's own")
    parser.add_argument("--mnli", type=Path, help="the matched set as JSON Lines; default: from the hub")
    parser.add_argument(
        "--adapter", type=Path, help="a trained MNLI adapter for mnli_scoring; default: a new one"
    )
    parser.add_argument("--pairs", type=Path, help="prompt, chosen and rejected as JSON Lines, for dpo_step")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")

    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{cpu[1] if cpu else 'An unnamed CPU'}, {args.threads} threads. Median ratio (lowest to highest).",
        flush=True,
    )
    os.environ.update(
        TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1", PYTHONWARNINGS="ignore"
    )
    failed = False
    for case in args.cases or CASES:
        for model in [args.model] if args.model else CASES[case][1]:
            # A process a case, so that none inherits another's memory or threads.
            process = multiprocessing.get_context("spawn").Process(target=run_case, args=(case, model, args))
            process.start()
            process.join()
            failed |= process.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
