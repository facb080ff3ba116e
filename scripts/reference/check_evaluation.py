"""Compare the rows of Drover's shipped tasks with lm-evaluation-harness's own run.

    check_evaluation.py --data DIR --saved DIR [--drover build/drover] [--only arc_easy,mmlu]

--data holds arc/, piqa/, winogrande/, lambada/, mmlu/ and gsm8k/ as JSON Lines with the hub's columns. The
harness's rows are kept in --saved, which a later call reads instead of computing them again; Drover's runs go
there too. The exit status is 1 if a log-likelihood differs by more than 1e-3, or a reply or a metric differs.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import harness

TOLERANCE = 1e-3
MMLU_SUBJECTS = (
    "abstract_algebra anatomy computer_security high_school_geography marketing philosophy "
    "us_foreign_policy world_religions"
).split()


@dataclass(frozen=True)
class Case:
    task: str
    rows: str
    limit: int
    solved: str = ""  # with these, it is five-shot
    model: str = "openai-community/gpt2"


CASES = [
    Case("arc_easy", "arc/easy_test.jsonl", 200),
    Case("piqa", "piqa/validation.jsonl", 200),
    Case("winogrande", "winogrande/validation.jsonl", 200),
    Case("lambada_openai", "lambada/lambada_test.jsonl", 200),
    *(Case(f"mmlu_{s}", f"mmlu/{s}_test.jsonl", 25, f"mmlu/{s}_dev.jsonl") for s in MMLU_SUBJECTS),
    Case("gsm8k", "gsm8k/test.jsonl", 20, "gsm8k/train.jsonl", "HuggingFaceTB/SmolLM2-135M-Instruct"),
]


@cache
def load_model(name: str, batch_size: int) -> Any:
    if "SmolLM2" not in name:
        return harness.load_model(name, batch_size)
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer of transformers 5 drops this tokenizer.json's split of digits, which the model learnt by.
    return harness.load_model(name, batch_size, tokenizer=PreTrainedTokenizerFast.from_pretrained(name))


def reference(case: Case, data: Path, saved: Path) -> Any:
    path = saved / f"{case.task}.json"
    if not path.exists():
        solved = data / case.solved if case.solved else None
        options = {"limit": case.limit, "num_fewshot": 5 if solved else 0}
        model = load_model(case.model, 1 if solved else 16)  # long prompts gain nothing from a batch
        result = harness.evaluate_copy(model, case.task, data / case.rows, solved, **options)
        saved.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def ours(case: Case, arguments: argparse.Namespace) -> Any:
    output = arguments.saved / "drover" / case.task
    command = [arguments.drover, "eval", "--model", case.model, "--tasks", case.task, "--limit", case.limit]
    command += ["--dataset", arguments.data / case.rows, "--output", output, "--threads", arguments.threads]
    if case.solved:
        command += ["--num-fewshot", 5, "--fewshot-dataset", arguments.data / case.solved]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    (entry,) = json.loads((output / "summary.json").read_text())["evaluation"]
    lines = (output / entry["samples"]).read_text().splitlines()
    return {"metrics": entry["metrics"], "rows": [json.loads(line) for line in lines]}


def agree(task: str, mine: Any, theirs: Any) -> bool:
    pairs = list(zip(mine["rows"], theirs["rows"], strict=True))
    if "reply" in pairs[0][1]:
        equal = sum(a["reply"] == b["reply"] for a, b in pairs)
        rows_agree, verdict = equal == len(pairs), f"{equal} replies are equal"
    else:
        scores = [zip(a["loglikelihoods"], b["loglikelihoods"], strict=True) for a, b in pairs]
        worst = max(abs(x - y) for row in scores for x, y in row)
        rows_agree, verdict = worst <= TOLERANCE, f"log-likelihoods differ by at most {worst:.1e}"
    figures = [(name, mine["metrics"][name], value) for name, value in theirs["metrics"].items()]
    shown = ", ".join(f"{name} {a:.4f} against {b:.4f}" for name, a, b in figures)
    print(f"{task}: {len(pairs)} rows, {verdict}; {shown}", flush=True)
    return rows_agree and all(math.isclose(a, b, rel_tol=1e-4) for _, a, b in figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    parser.add_argument("--drover", type=Path, help="the program; without it, only the reference is computed")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="the starts of tasks' names, with commas")
    arguments = parser.parse_args()
    good = True
    for case in CASES:
        if case.task.startswith(tuple(arguments.only.split(","))):
            theirs = reference(case, arguments.data.resolve(), arguments.saved)
            good &= not arguments.drover or agree(case.task, ours(case, arguments), theirs)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
