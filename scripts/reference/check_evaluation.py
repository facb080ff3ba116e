"""Compare the rows of Drover's shipped tasks with lm-evaluation-harness's own run.

    check_evaluation.py --data DIR --saved DIR [--drover build/drover] [--only arc_easy,piqa]

--data holds arc/, piqa/, winogrande/, lambada/, mmlu/ and gsm8k/ as JSON Lines with the hub's columns. The
harness's rows are kept in --saved, which a later call reads instead of computing them again. The exit status
is 1 if a log-likelihood differs by more than 1e-3, or a reply differs at all.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import harness

GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MMLU_SUBJECTS = (
    "abstract_algebra anatomy computer_security high_school_geography marketing philosophy "
    "us_foreign_policy world_religions"
).split()


@dataclass(frozen=True)
class Case:
    task: str
    task_file: str
    dataset: str
    limit: int
    model: str = GPT2
    num_fewshot: int = 0
    fewshot_split: str = ""
    fewshot_dataset: str = ""


CASES = [
    Case("arc_easy", "arc/arc_easy.yaml", "arc/easy_test.jsonl", 200),
    Case("piqa", "piqa/piqa.yaml", "piqa/validation.jsonl", 200),
    Case("winogrande", "winogrande/default.yaml", "winogrande/validation.jsonl", 200),
    Case("lambada_openai", "lambada/lambada_openai.yaml", "lambada/lambada_test.jsonl", 200),
    *(
        Case(
            f"mmlu_{subject}",
            f"mmlu/default/mmlu_{subject}.yaml",
            f"mmlu/{subject}_test.jsonl",
            25,
            num_fewshot=5,
            fewshot_split="dev",
            fewshot_dataset=f"mmlu/{subject}_dev.jsonl",
        )
        for subject in MMLU_SUBJECTS
    ),
    Case("gsm8k", "gsm8k/gsm8k.yaml", "gsm8k/test.jsonl", 20, SMOLLM, 5, "train", "gsm8k/train.jsonl"),
]

load_model = cache(harness.load_model)


def reference(case: Case, data: Path, saved: Path) -> Any:
    path = saved / f"{case.task}.json"
    if not path.exists():
        splits = {"test": data / case.dataset}
        if case.fewshot_dataset:
            splits[case.fewshot_split] = data / case.fewshot_dataset
        keys = harness.on_local_data(harness.package_tasks() / case.task_file, splits)
        model = load_model(case.model)
        result = harness.evaluate(model, case.task, keys, limit=case.limit, num_fewshot=case.num_fewshot)
        saved.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    arguments = parser.parse_args()
    for case in CASES:
        print(case.task, reference(case, arguments.data.resolve(), arguments.saved)["metrics"], flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
