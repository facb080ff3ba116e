"""Write tests/fixtures/translation.json: made-up translations, and what sacreBLEU scores them."""

import json
import random
from pathlib import Path
from typing import Any

import sacrebleu

WORDS = (
    "the The a cat dog sat on in mat , . 3.5 1,000 9-5 (big) it's &amp; Éire éire well-\nknown x! 猫".split(
        " "
    )
)


def disturbed(rng: random.Random, words: list[str]) -> list[str]:
    """With a few phrases moved, dropped or put in."""
    words = list(words)
    for _ in range(rng.randint(0, 4)):
        start, length = rng.randint(0, len(words)), rng.randint(1, 4)
        phrase = rng.choice([words[start : start + length], rng.choices(WORDS, k=length), []])
        del words[start : start + length]
        at = rng.randint(0, len(words))
        words[at:at] = phrase
    return words


def corpus(rng: random.Random, rows: int, length: int, reference_count: int) -> dict[str, Any]:
    sources = [rng.choices(WORDS, k=rng.randint(length // 2, length)) for _ in range(rows)]
    replies = [" ".join(disturbed(rng, words)) for words in sources]
    references = [[" ".join(disturbed(rng, words)) for _ in range(reference_count)] for words in sources]
    return scored(replies, references)


def scored(replies: list[str], references: list[list[str]]) -> dict[str, Any]:
    streams = list(zip(*references, strict=True))
    scores = {
        name: getattr(sacrebleu, f"corpus_{name}")(replies, streams).score for name in ("bleu", "chrf", "ter")
    }
    return {"replies": replies, "references": references, **scores}


def main() -> None:
    rng = random.Random(0)
    shapes = [(1, 3, 1)] * 6 + [(1, 12, 1)] * 10 + [(12, 16, 1), (8, 10, 3), (2, 90, 1), (1, 200, 1)]
    cases = [corpus(rng, *shape) for shape in shapes]
    cases += [scored([""], [["a cat"]]), scored(["a cat"], [[""]]), scored(["cat"], [["a cat sat " * 40]])]
    path = Path(__file__).resolve().parents[2] / "tests/fixtures/translation.json"
    path.write_text("[\n" + ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases) + "\n]\n")


if __name__ == "__main__":
    main()
