"""Time one reply, or three LoRA steps, in PyTorch: with the weights as stored, and in fp32.

The two take turns. The last line printed is a JSON object, which Drover keeps as the job's metrics.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

NEW_TOKENS = 32
TRAIN_STEPS = 3
UNGRADED = -100

Example = tuple[list[int], list[int]]  # A prompt, and the reply to it.


def read_examples(path: Path, tokenizer: Any) -> list[Example]:
    examples = []
    with path.open(encoding="utf-8") as lines:
        for row in map(json.loads, islice(lines, TRAIN_STEPS)):
            turn = [{"role": "user", "content": row["message"]}]
            prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)
            reply = tokenizer.encode(row["order"] + tokenizer.eos_token, add_special_tokens=False)
            examples.append((prompt, reply))
    return examples


def generation(model: Any, examples: list[Example]) -> Callable[[], None]:
    prompt = torch.tensor([examples[0][0]])

    def reply() -> None:
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
        )

    return reply


def training(model: Any, examples: list[Example]) -> Callable[[], None]:
    tuned = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16))
    factors = [parameter for parameter in tuned.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(factors, lr=2e-4, weight_decay=0)

    def steps() -> None:
        for prompt, reply in examples:
            labels = torch.tensor([[UNGRADED] * len(prompt) + reply])
            tuned(torch.tensor([prompt + reply]), labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(factors, 1.0)
            optimiser.step()
            optimiser.zero_grad()

    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["generate", "lora_step"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", type=Path, required=True, help="JSON Lines with message and order")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    torch.set_num_threads(int(os.environ.get("DROVER_THREADS", torch.get_num_threads())))
    examples = read_examples(arguments.rows, transformers.AutoTokenizer.from_pretrained(arguments.model))
    load = transformers.AutoModelForCausalLM.from_pretrained
    models = {
        "fp32": load(arguments.model, dtype="float32"),
        "as_stored": load(arguments.model, dtype="auto"),
    }
    prepare = generation if arguments.workload == "generate" else training
    rounds = {name: prepare(model, examples) for name, model in models.items()}

    seconds: dict[str, list[float]] = {name: [] for name in rounds}
    for _ in range(1 + arguments.repeats):
        for name, run in rounds.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}  # The first warms up.
    metrics = {
        "torch": torch.__version__,
        "stored": str(models["as_stored"].dtype).removeprefix("torch."),
        "fp32_s": medians["fp32"],
        "as_stored_s": medians["as_stored"],
        "speedup_vs_fp32": medians["fp32"] / medians["as_stored"],
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
