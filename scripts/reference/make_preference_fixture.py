"""Write tests/fixtures/preferences/expected.json: TRL's DPO runs on the tiny models."""

import json
import random
from pathlib import Path
from typing import Any

import trl_dpo

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
WORDS = "the cat dog man woman sat has is on in a red ball mat house reading playing outside".split()
TRAINING = {"max_steps": 10, "batch_size": 4, "max_length": 48, "beta": 0.3, "shuffle": False}
# The model, whether every weight trains, and the learning rate. The adapters that the others start from are
# not zero, so a reference without them would show.
RUNS = {"gpt2": ("gpt2", False, 2e-3), "llama": ("llama", False, 2e-3), "full": ("gpt2", True, 2e-4)}


def make_pairs(count: int, rng: random.Random) -> list[Any]:
    def words() -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))

    return [
        {"prompt": f"Q: {words()}\nA:", "chosen": f" the {words()}", "rejected": f" a {words()}"}
        for _ in range(count)
    ]


def main() -> None:
    rng = random.Random(0)
    pairs, held_out = make_pairs(14, rng), make_pairs(9, rng)  # an epoch's last update is short
    runs = {}
    for name, (model, full, learning_rate) in RUNS.items():
        start = None if full else FIXTURES / f"models/reference/{model}/causal_lm"
        training = TRAINING | {"learning_rate": learning_rate}
        figures = trl_dpo.train(str(FIXTURES / "models" / model), start, pairs, held_out, training)
        runs[name] = {"model": model, "full": full, "training": training, **figures}
    (FIXTURES / "preferences").mkdir(exist_ok=True)
    expected = {"pairs": pairs, "held_out": held_out, "runs": runs}
    (FIXTURES / "preferences/expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
