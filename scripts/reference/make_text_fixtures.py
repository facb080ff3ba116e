"""Writes tests/fixtures/tokenizers: two tiny tokenizers, and what the `tokenizers` library makes of some
texts when each is given one pipeline after another."""

import json
import random
from pathlib import Path
from typing import Any

from check_tokenizers import random_text, split_pipeline
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

OUTPUT = Path(__file__).resolve().parents[2] / "tests/fixtures/tokenizers"
TEXTS = [
    "",
    "The cat's hat isn't THE DOG'S,  they'll say.\r\n\r\n  In 2024: 12345 cats!?\n",
    "a  1 aaaaaaaaaaaaaaaaaaaaaaaaa   ",
    "a--b-c- -the cat<x> x<x>x the <left> <right> cat<|im_end|><|im_end|>> Hat",
    "Cafe\u0301 caf\u00e9 \u0130s q\u0307\u0323 \ufb01 "
    "\u1100\u1161\u11a8 \uac00\u11a7 \u732b\u72ac a\x04b '\u017fa",
    "a\U00010d50b 1\U00016d70 \U00011938 a\u0897b " + "cat" * 40,
]
Spec = dict[str, Any]


def byte_level(**changes: bool) -> Spec:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
        **changes,
    }


def before_bytes(first: Spec, **changes: bool) -> Spec:
    steps = [first, byte_level(**{"use_regex": False, **changes})]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def added(content: str, **flags: bool) -> Spec:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **plain, **flags}


def bpe_cases() -> dict[str, Spec]:
    bos = {"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": i}} for i, name in enumerate("AB"))
    special = {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}}
    template = {
        "type": "TemplateProcessing",
        "single": [bos, a],
        "pair": [bos, a, bos, b],
        "special_tokens": special,
    }
    roberta = {
        "type": "RobertaProcessing",
        "cls": ["a", 1],
        "sep": ["b", 2],
        "trim_offsets": True,
        "add_prefix_space": False,
    }
    tokens = [added("<x>", single_word=True), added("<left>", lstrip=True), added("<right>", rstrip=True)]
    tokens += [added("<|im_end|>>"), added("<|im_end|>", special=True), added("HAT", normalized=True)]
    cases = {
        "gpt2": {},
        "smollm2": before_bytes({"type": "Digits", "individual_digits": True}, use_regex=True),
        "qwen2": {"normalizer": {"type": "NFC"}, "pre_tokenizer": split_pipeline(r"\p{N}")},
        "llama3": {
            "pre_tokenizer": split_pipeline(r"\p{N}{1,3}"),
            "post_processor": {"type": "Sequence", "processors": [byte_level(), template]},
            "model": {"ignore_merges": True},
        },
        "roberta": {"post_processor": roberta, "pre_tokenizer": byte_level(add_prefix_space=True)},
        "added tokens": {"added_tokens": tokens, "normalizer": {"type": "Lowercase"}},
        "unknown bytes": {"model": {"unk_token": "<|endoftext|>", "fuse_unk": True}},
        "runs of digits": before_bytes({"type": "Digits", "individual_digits": False}, add_prefix_space=True),
        "words": {**before_bytes({"type": "Whitespace"}), "normalizer": {"type": "NFKC"}},
        "punctuation": before_bytes({"type": "Punctuation", "behavior": "Contiguous"}),
    }
    for behavior in ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for pattern, invert in [({"String": " "}, False), ({"Regex": "[a-h]|-*"}, True)]:
            split = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
            cases[f"{behavior} {pattern}"] = before_bytes(split)
    steps = [
        {"type": "NFKD"},
        {"type": "StripAccents"},
        {"type": "Strip", "strip_left": True, "strip_right": True},
    ]
    cases["stripping"] = {"normalizer": {"type": "Sequence", "normalizers": steps}}
    return cases


def wordpiece_cases() -> dict[str, Spec]:
    cased = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": False, "lowercase": False}
    return {
        "bert": {},
        "cased": {"normalizer": {**cased, "strip_accents": None}},
        "spaces": {"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"max_input_chars_per_word": 4}},
    }


def train_bpe(corpus: list[str]) -> Spec:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    # Like SmolLM2's, this alphabet lacks the byte 0x04. Merges that cross words show where words were cut.
    alphabet = [c for c in pre_tokenizers.ByteLevel.alphabet() if c != "\u0104"]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=560, special_tokens=special, initial_alphabet=alphabet, max_token_length=4
    )
    tokenizer.train_from_iterator([text.replace("\x04", "") for text in corpus], trainer)
    spec: Spec = json.loads(tokenizer.to_str())
    spec["pre_tokenizer"] = byte_level()
    spec["model"]["vocab"]["\u0120cats"] = len(spec["model"]["vocab"])  # no merge leads to it
    return spec


def make_wordpiece() -> Spec:
    letters = [*"abcdefghilnopqstyT012345", "\u00e9", "\u732b", "\u1100", "\u1161", "\u11a8", "\ufb01"]
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *".,'!?-<>",
        "the",
        "cat",
        "ca",
        "##ts",
        "##ing",
        "20",
    ]
    words += letters + [f"##{letter}" for letter in letters]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}))
    tokenizer.add_special_tokens(words[:5])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    spec: Spec = json.loads(tokenizer.to_str())
    return spec


def expect(base: Spec, changes: Spec, texts: list[str]) -> Spec:
    spec = {**base, **changes, "model": {**base["model"], **changes.get("model", {})}}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    pair = tokenizer.encode(texts[1], texts[4])
    ids = [tokenizer.encode(text).ids for text in texts]
    return {
        "ids": ids,
        "pair": pair.ids,
        "type_ids": pair.type_ids,
        "decoded": tokenizer.decode(pair.ids, False),
    }


def main() -> None:
    rng = random.Random(1)
    texts = TEXTS + [random_text(rng, 16) for _ in range(8)]
    OUTPUT.mkdir(exist_ok=True)
    lines = [json.dumps(texts)]
    for name, base, cases in [
        ("bpe", train_bpe(texts), bpe_cases()),
        ("wordpiece", make_wordpiece(), wordpiece_cases()),
    ]:
        (OUTPUT / f"{name}.json").write_text(json.dumps(base, ensure_ascii=False) + "\n")
        for title, changes in cases.items():
            case = {"name": title, "base": f"{name}.json", "changes": changes, **expect(base, changes, texts)}
            lines.append(json.dumps(case, separators=(",", ":")))
    (OUTPUT / "cases.json").write_text(
        '{"texts": ' + lines[0] + ',\n"cases": [\n' + ",\n".join(lines[1:]) + "]}\n"
    )


if __name__ == "__main__":
    main()
