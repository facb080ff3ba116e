"""Compares `drover tokenize` on real tokenizers with the `tokenizers` library and with transformers.

The texts are every line of every text file under --data, seeded random Unicode, and every code point.
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = ["openai-community/gpt2", CHAT_MODEL, "FacebookAI/roberta-base", "google-bert/bert-base-uncased"]
MODELS += [
    "FacebookAI/xlm-roberta-base",
    "google/flan-t5-small",
    "answerdotai/ModernBERT-base",
    "EleutherAI/pythia-70m",
]
MODEL_FILES = {
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
    "google/flan-t5-small": "spiece.model",
}
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *[
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "\u00a0",
        "\u3000",
        "\u180e",
        "\u200d",
        "\x00",
        "\x04",
        "\x85",
        "\ufffd",
    ],
    *[
        "'s",
        "'S",
        "'LL",
        "'re",
        "'\u017f",
        "'",
        "the",
        " The",
        "ing",
        "1",
        "2024",
        "\u00b2",
        ".",
        "?!",
        "##",
        "_",
    ],
    *["e\u0301", "\u0323", "\u0307", "\u0130", "\u03a3", "\u1100", "\u1161", "\u11a8", "\u11a7", "\uac00"],
    *["<|endoftext|>", "<|im_end|>", "<|im", "<s>", "</s>", "<mask>", "[MASK]", "[SEP]", "[sep]"],
]
RANGES = [
    (0x20, 0x7F),
    (0, 0x250),
    (0x300, 0x370),
    (0, 0x3400),
    (0x4E00, 0xD800),
    (0xE000, 0x20000),
    (0x20000, 0x110000),
]
Row = dict[str, Any]


def random_text(rng: random.Random, most: int = 24) -> str:
    return "".join(
        rng.choice(FRAGMENTS) if rng.random() < 0.6 else chr(rng.randrange(*rng.choice(RANGES)))
        for _ in range(rng.randint(0, most))
    )


def every_code_point() -> list[str]:
    """Planes 4 to 13 are empty and 15 and 16 are private, so one in 97 stands for those."""
    codes = [c for c in range(0x110000) if c >> 11 != 0x1B and (c >> 16 in (0, 1, 2, 3, 14) or c % 97 == 0)]
    return ["".join(f"a{chr(c)}1{chr(c)} " for c in codes[at : at + 64]) for at in range(0, len(codes), 64)]


def data_lines(folder: Path) -> list[str]:
    lines: set[str] = set()
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix != ".parquet":
            lines.update(path.read_bytes().decode().split("\n"))
    return sorted(lines)


def split_pipeline(digits: str) -> Row:
    """The pre-tokenizer of Qwen2 or of Llama 3, which differ in their rule for digits."""
    split = {"type": "Split", "pattern": {"Regex": PATTERN.replace("DIGITS", digits)}}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "type": "Sequence",
        "pretokenizers": [{**split, "behavior": "Isolated", "invert": False}, byte_level],
    }


def model_file(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else str(hf_hub_download(model, name))


def stand_ins(scratch: Path) -> list[str]:
    """Qwen2's and Llama 3's pipelines over GPT-2's vocabulary."""
    for name, digits in [("qwen2-pipeline", r"\p{N}"), ("llama3-pipeline", r"\p{N}{1,3}")]:
        spec = json.loads(Path(model_file(MODELS[0], "tokenizer.json")).read_text())
        spec["pre_tokenizer"] = split_pipeline(digits)
        spec["normalizer"] = {"type": "NFC"} if name.startswith("qwen2") else None
        spec["model"]["ignore_merges"] = name.startswith("llama3")
        (scratch / name).mkdir()
        (scratch / name / "tokenizer.json").write_text(json.dumps(spec))
    return [str(path) for path in sorted(scratch.glob("*-pipeline"))]


class Checker:
    def __init__(self, drover: Path) -> None:
        self.drover = drover
        self.differences = 0

    def run(self, model: str, rows: Sequence[Row], *options: str) -> list[Row]:
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        done = subprocess.run(
            [self.drover, "tokenize", "--model", model, *options], input=text, capture_output=True
        )
        if done.returncode != 0:
            raise RuntimeError(done.stderr.decode().strip())
        return [json.loads(line) for line in done.stdout.splitlines()]

    def compare(self, title: str, inputs: Sequence[Any], ours: Sequence[Any], theirs: Sequence[Any]) -> None:
        wrong = [(i, a, b) for i, a, b in zip(inputs, ours, theirs, strict=True) if a != b]
        self.differences += len(wrong)
        print(f"{title}: {len(inputs) - len(wrong):,} of {len(inputs):,} equal", flush=True)
        if wrong:
            print(
                "  input {!a:.300}\n  ours {!a:.300}\n  reference {!a:.300}".format(
                    *min(wrong, key=lambda w: len(w[1]))
                )
            )

    def check_ids(self, model: str, corpora: dict[str, list[str]]) -> None:
        reference = Tokenizer.from_file(model_file(model, "tokenizer.json"))
        name = Path(model).name
        for corpus, texts in corpora.items():
            ours = [row["ids"] for row in self.run(model, [{"text": text} for text in texts])]
            self.compare(
                f"{name}, {corpus}", texts, ours, [e.ids for e in reference.encode_batch_fast(texts)]
            )
        pairs = list(zip(corpora["random"][:1000], corpora["random"][1:1001], strict=False))
        rows = self.run(model, [{"text": a, "text_pair": b} for a, b in pairs], "--details")
        self.compare(
            f"{name}, pairs with their type ids and decoded text",
            pairs,
            [(row["ids"], row["type_ids"], row["text"]) for row in rows],
            [(e.ids, e.type_ids, reference.decode(e.ids, False)) for e in reference.encode_batch(pairs)],
        )

    def check_plain_files(self, model: str, names: list[str], texts: list[str], scratch: Path) -> None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for name in ["config.json", "tokenizer_config.json", *names]:
            shutil.copy(model_file(model, name), folder / name)
        reference = Tokenizer.from_file(model_file(model, "tokenizer.json"))
        ours = [row["ids"] for row in self.run(str(folder), [{"text": text} for text in texts])]
        self.compare(
            f"{model} from {names[0]}", texts, ours, [e.ids for e in reference.encode_batch_fast(texts)]
        )

    def check_model_file(self, model: str, name: str, texts: list[str]) -> None:
        """The reference is what transformers builds. But transformers 5 ranks BPE's merges by id
        and not by score, so there it is SentencePiece, on texts with no special token or leading space."""
        from sentencepiece import SentencePieceProcessor
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:
            for file in ["config.json", "tokenizer_config.json", name]:
                shutil.copy(model_file(model, file), folder)
            if name == "tokenizer.model":
                texts = [text for text in texts if not text.startswith((" ", "\u2581")) and "s>" not in text]
                theirs = SentencePieceProcessor(model_file=f"{folder}/{name}").encode(texts, add_bos=True)
            else:
                reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
                theirs = [e.ids for e in reference.encode_batch_fast(texts)]
            ours = [row["ids"] for row in self.run(folder, [{"text": text} for text in texts])]
        self.compare(f"{model} from {name}", texts, ours, theirs)

    def check_chats(self, templates: Sequence[Path | None], rng: random.Random) -> None:
        from transformers import AutoTokenizer

        reference = AutoTokenizer.from_pretrained(CHAT_MODEL)
        chats = [random_chat(rng) for _ in range(200)]
        for template in templates:
            source = template.read_text() if template else None
            options = ["--details", "--date", str(date.today())] + (
                ["--chat-template", str(template)] if template else []
            )
            for prompt in [False, True]:
                title = f"chats in {template.name if template else CHAT_MODEL}, generation prompt {prompt}"
                rows = self.run(
                    CHAT_MODEL, [{"messages": c} for c in chats], *options, *["--generation-prompt"][:prompt]
                )
                theirs = reference.apply_chat_template(
                    chats, chat_template=source, add_generation_prompt=prompt, tokenize=False
                )
                self.compare(title, chats, [row["text"] for row in rows], theirs)


def random_chat(rng: random.Random) -> list[Row]:
    roles = ["system"][: rng.randint(0, 1)] + (["user", "assistant"] * 3)[: rng.randint(1, 6)]
    thought = ["", "", "<think>\nwell\n</think>\n\n"]
    return [
        {"role": r, "content": (rng.choice(thought) if r == "assistant" else "") + random_text(rng)}
        for r in roles
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default=ROOT / "build/drover")
    parser.add_argument("--data", type=Path, help="a folder of UTF-8 files")
    parser.add_argument("--model", action="append", help="check only the ids of this hub id or folder")
    parser.add_argument("--template", type=Path, nargs="*", default=[], help="more chat templates to check")
    parser.add_argument("--random", type=int, default=20000, help="the number of random texts")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    rng = random.Random(args.seed)
    corpora = {"random": [random_text(rng) for _ in range(args.random)], "code points": every_code_point()}
    with_data = {**corpora, "data": data_lines(args.data)} if args.data else corpora
    checker = Checker(args.drover)
    for model in args.model or MODELS:
        checker.check_ids(model, with_data)
        if name := "tokenizer.model" if Path(model, "tokenizer.model").exists() else MODEL_FILES.get(model):
            checker.check_model_file(model, name, corpora["random"])
    if not args.model:
        with tempfile.TemporaryDirectory() as scratch:
            for model in stand_ins(Path(scratch)):
                checker.check_ids(model, corpora)
            for model in MODELS[0], MODELS[2], MODELS[3]:
                names = ["vocab.txt"] if model == MODELS[3] else ["vocab.json", "merges.txt"]
                checker.check_plain_files(model, names, corpora["random"], Path(scratch))
        checker.check_chats([None, *args.template], rng)
    raise SystemExit(checker.differences > 0)


if __name__ == "__main__":
    main()
