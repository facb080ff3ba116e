"""Compare the fp32 perplexity of a sweep with that of transformers.

    check_perplexity.py --model openai-community/gpt2 --text wiki.test.raw --tokens 32000 --window 1024 \\
        --saved perplexity.json --run runs/perplexity

The text is tokenised whole. Its first --tokens are cut into windows that do not overlap, and every token
but a window's first is graded. The reference's figure is kept in --saved, which a later call reads instead
of computing it again. The exit status is 1 if the two differ by more than 0.1%.
"""

import argparse
import hashlib
import json
import math
import sys
from pathlib import Path

TOLERANCE = 1e-3


def transformers_perplexity(name: str, text: str, tokens: int, window: int) -> float:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[:, :tokens]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    loss, graded = 0.0, 0
    for piece in ids.split(window, dim=1):
        count = piece.shape[1] - 1
        if count:
            with torch.inference_mode():
                loss += float(model(piece, labels=piece).loss) * count
            graded += count
    return math.exp(loss / graded)


def reference_perplexity(arguments: argparse.Namespace) -> float:
    data = arguments.text.read_bytes()
    question = [arguments.model, hashlib.sha256(data).hexdigest(), arguments.tokens, arguments.window]
    if arguments.saved.exists():
        saved = json.loads(arguments.saved.read_text())
        if saved["question"] != question:
            sys.exit(f"{arguments.saved} was made for another model, text or window")
        return float(saved["perplexity"])
    perplexity = transformers_perplexity(arguments.model, data.decode(), arguments.tokens, arguments.window)
    arguments.saved.write_text(json.dumps({"question": question, "perplexity": perplexity}))
    return perplexity


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--window", type=int, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    parser.add_argument(
        "--run", type=Path, help="an output folder; without it, only the reference is computed"
    )
    arguments = parser.parse_args()

    reference = reference_perplexity(arguments)
    print(f"transformers: {reference}")
    if not arguments.run:
        return 0
    wanted = {
        "workload": "perplexity",
        "model": arguments.model,
        "precision": "fp32",
        "sequence_length": arguments.window,
    }
    sweep = json.loads((arguments.run / "summary.json").read_text())["sweep"]
    rows = [row for row in sweep if wanted.items() <= row.items()]
    if not rows:
        sys.exit(f"{arguments.run} has no row with {wanted}")
    gaps = [abs(row["perplexity"] / reference - 1) for row in rows]
    for row, gap in zip(rows, gaps, strict=True):
        print(f"Drover, {row['backend']}: {row['perplexity']}; relative gap {gap:.2e}")
    return 1 if max(gaps) > TOLERANCE else 0


if __name__ == "__main__":
    sys.exit(main())
