"""Compare every chat of a file, as a stage would train on it, with transformers' apply_chat_template.

Usage: python scripts/reference/check_chats.py BUILD MODEL FILE...

BUILD holds load_examples (the target `benchmarks`). MODEL gives the tokenizer, and the templates are
Qwen2.5's and Qwen3's, from TRL. FILE has OpenAI's or ShareGPT's chats. The ids must be equal, and the graded
spans must be the assistant's turns, whole, with their tool calls.
"""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import trl
from tokenizers import Tokenizer
from transformers import AutoTokenizer

TEMPLATES = [Path(trl.__file__).parent / "chat_templates" / name for name in ["qwen2_5.jinja", "qwen3.jinja"]]
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "system": "system"}


def to_openai(turn: dict[str, Any]) -> dict[str, Any]:
    if turn["from"] != "function_call":
        return {"role": ROLES[turn["from"]], "content": turn["value"]}
    call = {"type": "function", "function": json.loads(turn["value"])}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def check(program: Path, model: str, path: Path, template: Path) -> bool:
    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    plain = Tokenizer.from_pretrained(model)  # AutoTokenizer replaces the file's pre-tokenizer
    text = path.read_text()
    rows = json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.splitlines()]
    command: list[str | Path] = [program, model, path, "causal_lm", template]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    equal = graded = calls = 0
    for row, ours in zip(rows, map(json.loads, lines), strict=True):
        messages = row.get("messages") or [to_openai(turn) for turn in row["conversations"]]
        tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
        options = {"tools": tools or None, "chat_template": template.read_text(), "tokenize": False}
        ids = plain.encode(tokenizer.apply_chat_template(messages, **options), add_special_tokens=False).ids
        equal += ours["ids"] == ids
        runs = itertools.groupby(zip(ours["ids"], ours["graded"], strict=True), key=lambda pair: pair[1])
        spans = [tokenizer.decode([token for token, _ in run]) for flag, run in runs if flag]
        turns = re.findall(r"<\|im_start\|>assistant\n(.*?<\|im_end\|>)", tokenizer.decode(ids), re.DOTALL)
        graded += spans == turns
        calls += sum(span.count("<tool_call>") for span in spans)
    wanted = sum(json.dumps(row).count(mark) for row in rows for mark in ['"arguments":', '"function_call"'])
    print(
        f"{path.name}, {template.stem}: of {len(rows)} chats, {equal} equal and {graded} rightly graded;",
        end=" ",
    )
    print(f"{calls} of {wanted} calls graded")
    return equal == graded == len(rows) and calls == wanted


def main() -> None:
    build, model, *paths = sys.argv[1:]
    results = [check(Path(build, "load_examples"), model, Path(p), t) for p in paths for t in TEMPLATES]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
