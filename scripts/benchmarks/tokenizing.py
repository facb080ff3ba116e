"""Times `drover tokenize` beside the `tokenizers` library, on one thread each, over the lines of a text file.

Drover's time is that of the whole command: starting, opening the tokenizer, and reading and writing JSON.
The library's is that of encode_batch_fast alone, on a tokenizer that is open already.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from rounds import Outputs, interleave, report, require_close

MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "google/flan-t5-small",
    "answerdotai/ModernBERT-base",
    "EleutherAI/pythia-70m",
]


def race(drover: Path, model: str, lines: list[str], rounds: int) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "tokenizer.json"
    library = Tokenizer.from_file(f"{model}/{name}" if Path(model).is_dir() else hf_hub_download(model, name))
    rows = "".join(json.dumps({"text": line}) + "\n" for line in lines).encode()

    def ours() -> tuple[float, Outputs]:
        start = time.perf_counter()
        done = subprocess.run(
            [drover, "tokenize", "--model", model], input=rows, capture_output=True, check=True
        )
        return time.perf_counter() - start, [sum(json.loads(row)["ids"]) for row in done.stdout.splitlines()]

    def theirs() -> tuple[float, Outputs]:
        start = time.perf_counter()
        encodings = library.encode_batch_fast(lines)
        return time.perf_counter() - start, [sum(encoding.ids) for encoding in encodings]

    records = interleave({"drover": ours, "tokenizers": theirs}, rounds)
    report(model, records, "drover", "tokenizers")
    require_close("each line's sum of ids", records["drover"].outputs[0], records["tokenizers"].outputs[0], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--drover", type=Path, default=Path(__file__).resolve().parents[2] / "build/drover")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", action="append", help="time only this hub id or folder")
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for model in args.model or MODELS:
        race(args.drover, model, args.text.read_text().split("\n"), args.rounds)


if __name__ == "__main__":
    main()
