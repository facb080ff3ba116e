"""Compare ten updates of `task: dpo` with TRL's, on real models and from one start.

    check_preferences.py --pairs pairs.jsonl --saved DIR [--drover build/drover] [--only distilgpt2]

--pairs has prompt, chosen and rejected as text; the shortest are used. TRL's figures and the adapters are
kept in --saved, which a later call reads. The exit status is 1 if a loss differs by more than 1e-3.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trl_dpo

TOLERANCE = 1e-3
STEPS, BATCH, HELD_OUT = 10, 2, 6
TRAINED = STEPS * BATCH // 2  # two epochs, so that the loss falls


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    learning_rate: float
    full: bool = False
    turns: bool = False


CASES = [
    Case("distilgpt2-lora", "distilbert/distilgpt2", 2e-4),
    Case("distilgpt2-full", "distilbert/distilgpt2", 2e-6, full=True),
    Case("smollm2-lora", "HuggingFaceTB/SmolLM2-135M", 2e-4),
    Case("smollm2-instruct-turns", "HuggingFaceTB/SmolLM2-135M-Instruct", 2e-4, turns=True),
]


def training_of(case: Case) -> dict[str, Any]:
    settings = {"max_steps": STEPS, "batch_size": BATCH, "max_length": 256, "beta": 0.1, "shuffle": False}
    return settings | {"learning_rate": case.learning_rate}


def pick_pairs(case: Case, path: Path) -> list[Any]:
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    rows = [{key: row[key] for key in roles} for row in map(json.loads, path.read_text().splitlines())]
    rows = sorted(rows, key=lambda row: sum(map(len, row.values())))[: TRAINED + HELD_OUT]
    if case.turns:
        return [{key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in rows]
    return [row | {"prompt": row["prompt"] + "\nAnswer:\n"} for row in rows]


def reference(case: Case, pairs: list[Any], folder: Path) -> Any:
    if not (folder / "trl.json").exists():
        import peft
        import transformers

        start = None if case.full else folder / "start"
        if start:
            base = transformers.AutoModelForCausalLM.from_pretrained(case.model, dtype="float32")
            config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
            peft.get_peft_model(base, config).save_pretrained(str(start))
        figures = trl_dpo.train(case.model, start, pairs[:TRAINED], pairs[TRAINED:], training_of(case))
        (folder / "trl.json").write_text(json.dumps(figures))
    return json.loads((folder / "trl.json").read_text())


def ours(case: Case, pairs: list[Any], folder: Path, drover: Path) -> Any:
    stage: dict[str, Any] = {"name": "prefer", "task": "dpo", "training": training_of(case)}
    stage |= {"finetuning_type": "full"} if case.full else {"init_adapter": str(folder / "start")}
    for key, rows in {"dataset": pairs[:TRAINED], "eval_dataset": pairs[TRAINED:]}.items():
        (folder / f"{key}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        stage[key] = {"path": f"{key}.jsonl"}
    stage["eval_dataset"]["samples"] = 0
    experiment = {"base_model": case.model, "output_dir": str(folder / "out")}
    (folder / "run.yaml").write_text(json.dumps({"experiment": experiment, "progressive_stages": [stage]}))
    command = [str(drover), "run", str(folder / "run.yaml"), "--threads", "1", "--json"]
    held_out = json.loads(subprocess.check_output(command))["stages"][0]["eval_metrics"]
    updates = [json.loads(line) for line in (folder / "out/metrics.jsonl").read_text().splitlines()]
    return {"updates": updates, "held_out": held_out | {"reward_accuracy": held_out["acc"]}}


def agree(case: Case, mine: Any, theirs: Any) -> bool:
    lines = [*zip(mine["updates"], theirs["updates"], strict=True), (mine["held_out"], theirs["held_out"])]
    worst = {key: max(abs(a[key] - b[key]) for a, b in lines) for key in trl_dpo.FIGURES}
    losses = " ".join(f"{line['loss']:.4f}" for line in mine["updates"])
    print(f"{case.name}: {losses}\n  largest differences:", *(f"{k} {v:.1e}" for k, v in worst.items()))
    return bool(worst["loss"] <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    parser.add_argument("--drover", type=Path, help="the program; without it, only the reference is computed")
    parser.add_argument("--only", default="", help="the starts of cases' names, with commas")
    arguments = parser.parse_args()
    good = True
    for case in CASES:
        if case.name.startswith(tuple(arguments.only.split(","))):
            folder = arguments.saved.resolve() / case.name
            folder.mkdir(parents=True, exist_ok=True)
            pairs = pick_pairs(case, arguments.pairs)
            theirs = reference(case, pairs, folder)
            good &= not arguments.drover or agree(case, ours(case, pairs, folder, arguments.drover), theirs)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
