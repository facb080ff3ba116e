"""Writes the quickstart's and the tutorials' sample data into configs/samples.

The rows come from templates and word lists that a language model wrote, so their labels are model-labelled.
They are easy on purpose: distilgpt2 must visibly learn them in under a minute.
"""

import csv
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
TICKETS = {
    "delivery": ["Where is my {}?", "The {} has not arrived yet.", "When will you send the {}?"],
    "refund": ["I want my money back for the {}.", "Can I return the {}?", "Please refund the {}."],
    "damage": ["The {} came broken.", "There is a crack in my {}.", "My {} was crushed in the box."],
    "billing": [
        "I was charged twice for the {}.",
        "The invoice for the {} is wrong.",
        "Why did the {} cost more?",
    ],
    "stock": ["Do you still sell the {}?", "When is the {} back in stock?", "Is there a larger {}?"],
}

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


def tickets(rng: random.Random) -> list[Row]:
    rows = [
        {"text": text.format(f"{colour} {thing}"), "intent": intent}
        for intent, texts in TICKETS.items()
        for text, colour, thing in itertools.product(texts, COLOURS, THINGS)
    ]
    rng.shuffle(rows)
    return rows


def write_csv(path: Path, rows: list[Row], columns: list[str]) -> None:
    with path.open("w") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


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
    ticket_rows = tickets(rng)
    write_csv(folder / "tickets.csv", ticket_rows[:200], ["text", "intent"])
    write_csv(folder / "tickets_new.csv", ticket_rows[200:220], ["text"])


if __name__ == "__main__":
    main()
