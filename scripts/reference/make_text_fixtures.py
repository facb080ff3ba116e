"""Writes tests/fixtures/tokenizers: tiny tokenizers, and what the `tokenizers` library makes of some texts
when each is given one pipeline after another, or when transformers builds one from a .model file."""

import contextlib
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from check_tokenizers import random_text, split_pipeline
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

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
MARKED = " the\u2581cat <s>the</s> cat\t\uff21<unk> \u732b\u732b\u2167 <mask> <extra_id_1>[SEP] <t> a<t> "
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


def train_sentencepiece(corpus: list[str], name: str, **options: Any) -> None:
    # The model records the path of its rules.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        (OUTPUT / name).open("wb") as model,
    ):
        Path("rules.tsv").write_text(
            "9\t20\nA\t20\n4\t\n65 301\tE9\nFB01\t66 69\nFF21\t41\n2167\t56 49 49 49\n"
        )
        if options["model_type"] == "unigram":
            options["normalization_rule_tsv"] = "rules.tsv"
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus * 3),
            model_writer=model,
            hard_vocab_limit=False,
            minloglevel=2,
            **options,
        )


def from_sentencepiece(file: str, config: Spec) -> Spec:
    with tempfile.TemporaryDirectory() as folder:
        for name in "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model":
            shutil.copy(OUTPUT / file, Path(folder, name))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        spec: Spec = json.loads(AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
    return spec


def metaspace(scheme: str, split: bool) -> Spec:
    step = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": split}
    return {"pre_tokenizer": step, "decoder": step}


def replace(kind: str, pattern: str, content: str) -> Spec:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def normalizing(*steps: Spec) -> Spec:
    return {"normalizer": {"type": "Sequence", "normalizers": steps}}


def unigram_cases(base: Spec) -> dict[str, Spec]:
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    steps = normalizing(strip, base["normalizer"], replace("Regex", " {2,}", " "))
    cases = {"xlm-roberta": {}, "no decoder": {"decoder": None}}
    for scheme in "always", "first", "never":
        cases[f"unigram, {scheme}"] = {**metaspace(scheme, True), **steps}
    return cases


def byte_fallback_cases() -> dict[str, Spec]:
    marks = normalizing({"type": "Prepend", "prepend": "\u2581"}, replace("String", " ", "\u2581"))
    return {
        "mistral": {},
        "llama 2": {"pre_tokenizer": None, **marks, "added_tokens": [added("<t>", normalized=True)]},
        "no bytes": {"model": {"byte_fallback": False, "unk_token": "<unk>"}, **metaspace("always", True)},
    }


CLASSES: list[tuple[str, Spec]] = [
    ("unigram.model", {"tokenizer_class": "XLMRobertaTokenizer"}),
    ("unigram.model", {"tokenizer_class": "T5Tokenizer", "extra_ids": 3}),
    ("unigram.model", {"tokenizer_class": "DebertaV2Tokenizer", "unk_token": "<unk>"}),
    ("byte_fallback.model", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}),
    ("byte_fallback.model", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False, "legacy": True}),
    ("byte_fallback.model", {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}),
]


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
    texts = TEXTS + [random_text(rng, 16) for _ in range(8)] + [MARKED]
    OUTPUT.mkdir(exist_ok=True)
    lines = [json.dumps(texts)]
    corpus = [text.replace("\u732b", "") for text in TEXTS[1:5]]
    train_sentencepiece(
        corpus, "unigram.model", model_type="unigram", vocab_size=120, pad_id=0, eos_id=1, unk_id=2, bos_id=-1
    )
    plain = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    train_sentencepiece(
        corpus,
        "byte_fallback.model",
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        user_defined_symbols=["<t>"],
        allow_whitespace_only_pieces=True,
        **plain,
    )
    unigram = from_sentencepiece(*CLASSES[0])
    for name, base, cases in [
        ("bpe", train_bpe(texts[:-1]), bpe_cases()),
        ("wordpiece", make_wordpiece(), wordpiece_cases()),
        ("unigram", unigram, unigram_cases(unigram)),
        ("byte_fallback", from_sentencepiece(*CLASSES[3]), byte_fallback_cases()),
    ]:
        (OUTPUT / f"{name}.json").write_text(json.dumps(base, ensure_ascii=False) + "\n")
        for title, changes in cases.items():
            case = {"name": title, "base": f"{name}.json", "changes": changes, **expect(base, changes, texts)}
            lines.append(json.dumps(case, separators=(",", ":")))
    for file, config in CLASSES:
        expected = expect(from_sentencepiece(file, config), {}, texts)
        case = {"name": json.dumps(config), "base": file, "config": config, **expected}
        lines.append(json.dumps(case, separators=(",", ":")))
    (OUTPUT / "cases.json").write_text(
        '{"texts": ' + lines[0] + ',\n"cases": [\n' + ",\n".join(lines[1:]) + "]}\n"
    )


if __name__ == "__main__":
    main()
