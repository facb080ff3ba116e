"""Renders real chat templates with `drover tokenize` and with transformers, and compares the texts.

A template passes if Drover gives the same text for every conversation that transformers renders, and refuses
the others. One that Drover alone refuses is counted apart from one that differs in silence, which fails.
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

ROOT = Path(__file__).resolve().parents[2]
Row = dict[str, Any]
MIDNIGHT = datetime(2025, 3, 9)
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PROPERTIES = {
    "port": {
        "type": "string",
        "description": 'A "harbour" <name>, e.g. Tromsø\'s',
        "enum": ["Dover", "Oslo"],
    },
    "depth": {"type": "number", "description": "Metres", "minimum": 0.5, "maximum": 1e16, "default": 2.0},
    "days": {"type": "array", "description": "Which days", "items": {"type": "integer"}},
    "where": {"type": "object", "description": "A place", "properties": {"x": {"type": "boolean"}}},
}
TOOLS: list[Row] = [
    {"name": "tide", "description": "High tide\nat a port", "properties": PROPERTIES, "required": ["port"]},
    {"name": "now", "description": "The time", "properties": {}, "required": []},
    {
        "name": "odd",
        "description": "Unusual fields",
        "properties": {"items": {"type": ["string", "null"]}, "v": {"anyOf": [{"type": "string"}]}},
    },
]
ARGUMENTS = {"port": "Tromsø <'1'>", "depth": 1.5e-05, "days": [1, 2], "where": {"x": True, "y": None}}


def tool(name: str, description: str, **parameters: Any) -> Row:
    function = {"name": name, "description": description, "parameters": {"type": "object", **parameters}}
    return {"type": "function", "function": function}


def turn(role: str, content: Any, **more: Any) -> Row:
    return {"role": role, "content": content, **more}


def exchange(arguments: Any, calls: int, content: str | None) -> list[Row]:
    ids = [f"call0000{i}" for i in range(calls)]
    made = [{"id": i, "type": "function", "function": {"name": "tide", "arguments": arguments}} for i in ids]
    results = [turn("tool", '{"at": "9:15"}', name="tide", tool_call_id=i) for i in ids]
    return [turn("user", "High tide?"), turn("assistant", content, tool_calls=made), *results]


def conversations() -> list[Row]:
    system, question = turn("system", " Be brief. \n"), turn("user", ' Why "é" & <b>?\n')
    thought = turn("assistant", "So.", reasoning_content="Hm.\n", thinking="Hm.\n", reasoning="Hm.\n")
    plain = [
        question,
        turn("assistant", "<think>\nwell\n</think>\n\nBecause. "),
        turn("user", "And?"),
        thought,
    ]
    chats = [[question], [system, question], plain, [system, *plain], [question, thought, question]]
    chats.append([system, turn("query", "Which tide?"), turn("document", "At 9:15.")])  # A reranker's.
    chats.append([turn(t["role"], [{"type": "text", "text": t["content"]}]) for t in [system, *plain]])
    rows: list[Row] = [{"messages": chat} for chat in chats]
    tools = [tool(**t) for t in TOOLS]
    for offered in tools[:2], tools:
        rows.append({"messages": [system, question], "tools": offered})
    for chat in [
        exchange(ARGUMENTS, 1, ""),
        exchange(ARGUMENTS, 1, None)[:2],
        [system, *exchange(ARGUMENTS, 2, "Let me look."), thought, question],
        [*exchange(json.dumps(ARGUMENTS), 1, ""), thought],
    ]:
        rows.append({"messages": chat, "tools": tools[:2]})
    return rows


class Comparer:
    def __init__(self, drover: Path, folder: Path) -> None:
        """A token is a byte, so that ids spell the text."""
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        self.tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
        self.tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = decoders.ByteLevel()
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
        self.command = [str(drover), "tokenize", "--model", str(folder), "--date", str(MIDNIGHT.date())]

    def compare(self, template: Path, prompt: bool, variables: Row) -> list[tuple[str, str]]:
        """The outcome of each conversation, with any details."""
        rows: list[str] = []
        texts: list[str] = []
        errors: dict[int, str] = {}
        for row in conversations():
            try:
                rendered = render_jinja_template(
                    [row["messages"]],
                    tools=row.get("tools"),
                    chat_template=template.read_text(),
                    add_generation_prompt=prompt,
                    **TOKENS,
                    **variables,
                )
            except Exception as error:
                rendered, errors[len(rows)] = [[""]], repr(error)
            rows.append(json.dumps(row) + "\n")
            texts.append(rendered[0][0])
        options = ["--chat-template", str(template), "--variables", json.dumps(variables)]
        command = [*self.command, *options, *["--generation-prompt"][:prompt]]
        outcomes: list[tuple[str, str]] = []
        while len(outcomes) < len(rows):
            done = subprocess.run(
                command, input="".join(rows[len(outcomes) :]), capture_output=True, text=True
            )
            for line in done.stdout.splitlines():
                ours, theirs = self.tokenizer.decode(json.loads(line)["ids"]), texts[len(outcomes)]
                at = max(0, next((i for i, c in enumerate(ours) if c != theirs[i : i + 1]), len(ours)) - 30)
                detail = f"{ours[at : at + 90]!a} for {theirs[at : at + 90]!a}"
                error_text = errors.get(len(outcomes))
                outcomes.append(
                    ("same" if ours == theirs and not error_text else "differs", error_text or detail)
                )
            if done.returncode != 0:
                refusal = "refused by both" if len(outcomes) in errors else "refused"
                outcomes.append((refusal if done.returncode == 2 else "crashed", done.stderr.strip()))
        return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path, nargs="+")
    parser.add_argument("--drover", type=Path, default=ROOT / "build/drover")
    args = parser.parse_args()
    verdicts: Counter[str] = Counter()
    renderings = 0
    clock = mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: MIDNIGHT)
    with tempfile.TemporaryDirectory() as folder, clock:
        comparer = Comparer(args.drover, Path(folder))
        for template in {path.read_bytes(): path for path in args.templates}.values():
            settings: list[tuple[bool, Row]] = [(False, {}), (True, {"enable_thinking": False})]
            outcomes = [o for prompt, given in settings for o in comparer.compare(template, prompt, given)]
            order = ["crashed", "differs", "refused", "same", "refused by both"]
            verdict, detail = min(outcomes, key=lambda o: order.index(o[0]))
            verdicts[verdict] += 1
            renderings += len(outcomes)
            if verdict != "same":
                print(f"{template.name}: {verdict}: {detail:.200}", flush=True)
    print(f"{verdicts.total()} distinct templates, {renderings:,} renderings: {dict(verdicts)}")
    raise SystemExit(verdicts["differs"] + verdicts["crashed"] > 0)


if __name__ == "__main__":
    main()
