"""Rewrite the tables of keys in docs/config.md from the schema, after a change to client/config/sections.

Usage: python3 scripts/update_config_docs.py [PATH_TO_DROVER]
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "config.md"
START, END = "## Keys\n", "## Limits\n"
DATASETS = {"dataset", "eval_dataset", "fewshot_dataset", "splits"}

Schema = dict[str, Any]


def spell(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(spell, value)) + "]"
    return value if isinstance(value, str) else json.dumps(value)


def row(name: str, key: Schema, required: bool) -> str:
    default = "required" if required else f"`{spell(key['default'])}`" if "default" in key else ""
    words = key.get("anyOf", [key])[-1].get("enum", [])
    choices = " " + ", ".join(f"`{spell(word)}`" for word in words) if words else ""
    return f"| `{name}` | {default} | {key['description'].replace('<', '&lt;')}{choices} |\n"


def table(title: str, section: Schema, skip: Schema | None = None) -> str:
    keys = {name: key for name, key in section["properties"].items() if name not in (skip or {})}
    rows = "".join(row(name, key, name in section["required"]) for name, key in keys.items())
    return f"\n### {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{rows}"


def sections(schema: Schema, prefix: str = "") -> Iterator[str]:
    for name, key in schema["properties"].items():
        key = key.get("anyOf", [key])[0]
        section = key.get("items", key)
        if "properties" in section and name not in DATASETS:
            path = prefix + name + (".N" if "items" in key else "")
            yield table(f"`{path}`", section)
            yield from sections(section, path + ".")


def datasets(schema: Schema) -> Iterator[str]:
    split = schema["properties"]["mnli_validation"]["properties"]["splits"]["additionalProperties"]
    stage = schema["properties"]["progressive_stages"]["items"]["properties"]
    yield table("Any dataset or split", split)
    yield "\nA path alone stands for `{path: ...}`. [Data](data.md) explains these keys.\n"
    yield table("`dataset` and `eval_dataset` also", stage["dataset"], split["properties"])
    part = stage["dataset"]["properties"]["mix"]["anyOf"][-1]
    yield table("A part of `mix` also", part, stage["dataset"]["properties"])
    yield table("`eval_dataset` also", stage["eval_dataset"], stage["dataset"]["properties"])


def main() -> None:
    program = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "build" / "drover")
    schema = json.loads(subprocess.run([program, "schema"], check=True, capture_output=True).stdout)
    page = PAGE.read_text()
    tables = "".join([*sections(schema), *datasets(schema)])
    PAGE.write_text(page[: page.index(START)] + START + tables + "\n" + page[page.index(END) :])


if __name__ == "__main__":
    main()
