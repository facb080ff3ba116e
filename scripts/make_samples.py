"""Writes the quickstart's sample data into configs/samples.

The rows come from templates and word lists that a language model wrote, so their labels are model-labelled.
They are easy on purpose: distilgpt2 must visibly learn them in under a minute.
"""

import itertools
import json
import random
from pathlib import Path

PEOPLE = ["Anna", "Ben", "Carla", "David", "Emma", "Frank", "Grace", "Henry", "Iris", "Jack"]
THINGS = ["book", "lamp", "kite", "map", "hat", "clock", "drum", "coat", "boat", "chair", "ball", "pen"]
COLOURS = ["red", "blue", "green", "yellow", "black", "white"]
VERBS = ["bought", "found", "painted", "carried", "sold", "borrowed"]
GUESSES = ["for a friend", "on a Monday", "before lunch", "in the rain", "for the first time"]
COUNTS = ["one", "two", "three", "four", "five", "six"]
OPENINGS = ["Please send me", "I would like", "Can I get", "We need"]

Row = dict[str, str]


def orders(rng: random.Random) -> list[Row]:
    rows = [
        {
            "message": f"{rng.choice(OPENINGS)} {count} {colour} {thing}{'s' if number > 1 else ''}.",
            "order": f"item={thing}; colour={colour}; count={number}",
        }
        for (number, count), colour, thing in itertools.product(enumerate(COUNTS, 1), COLOURS, THINGS)
    ]
    rng.shuffle(rows)
    return rows


def inferences(rng: random.Random) -> list[Row]:
    """Three rows a premise, one with each label."""
    facts = list(itertools.product(PEOPLE, VERBS, THINGS))
    rng.shuffle(facts)
    rows = []
    for person, verb, thing in facts:
        hypotheses = {
            "entailment": f"{person} {verb} a {thing}.",
            "neutral": f"{person} {verb} it {rng.choice(GUESSES)}.",
            "contradiction": f"{person} never {verb} a {thing}.",
        }
        premise = f"{person} {verb} a {rng.choice(COLOURS)} {thing}."
        rows += [
            {"premise": premise, "hypothesis": text, "label": label} for label, text in hypotheses.items()
        ]
    return rows


def main() -> None:
    folder = Path(__file__).resolve().parents[1] / "configs/samples"
    rng = random.Random(0)
    order_rows, inference_rows = orders(rng), inferences(rng)
    files = {
        "orders_train": order_rows[:200],
        "orders_test": order_rows[200:224],
        "nli_train": inference_rows[:480],
        "nli_test": inference_rows[480:600],
    }
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
