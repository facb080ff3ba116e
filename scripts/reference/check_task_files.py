"""Count the task files of lm-evaluation-harness's package that Drover loads, and why it refuses the others.

    check_task_files.py --drover build/drover

A file needs Python if it, a file that it includes, or for a group any of its tasks, holds a `!function`. That
is decided here by PyYAML, not by Drover. The exit status is 1 if under 90% of the other files load.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import harness
import yaml

PYTHON = "<needs Python>"


class Loader(yaml.CSafeLoader):
    pass


Loader.add_constructor("!function", lambda loader, node: PYTHON)


@cache
def read(path: Path) -> dict[str, Any]:
    keys = yaml.load(path.read_bytes(), Loader)
    includes = keys.pop("include", [])
    merged: dict[str, Any] = {}
    for name in includes if isinstance(includes, list) else [includes]:
        merged |= read((path.parent / name).resolve())
    return {**merged, **keys}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def needs_python(keys: Any, named: dict[str, list[Any]]) -> bool:
    if isinstance(keys, str):
        return any(needs_python(other, named) for other in named.get(keys, []))
    if PYTHON in repr(keys):
        return True
    members = listed(keys.get("task") or keys["group"]) if "group" in keys else []
    names = [m["task"] if isinstance(m, dict) and "group" not in m and "task" in m else m for m in members]
    return any(needs_python(member, named) for member in names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--drover", required=True)
    root = harness.package_tasks().resolve()
    command = [parser.parse_args().drover, "eval", "--list", "--json", "--include-path", str(root)]
    refusals = {
        Path(entry["file"]): entry["refused"] for entry in json.loads(subprocess.check_output(command))
    }

    files = {
        path: keys for path in sorted(root.rglob("*.yaml")) if {"task", "group"} & set(keys := read(path))
    }
    named: dict[str, list[Any]] = {}
    for keys in files.values():
        for name in [keys["group"]] if "group" in keys else [keys["task"], *listed(keys.get("tag"))]:
            named.setdefault(name, []).append(keys)
    free = [path for path, keys in files.items() if not needs_python(keys, named)]
    groups = sum("group" in files[path] for path in free)
    causes = Counter(re.sub(r"^\S+: |;.*", "", refusals[path]) for path in free if refusals[path])
    loaded = len(free) - causes.total()
    print(
        f"{len(files)} files define a task or a group. {len(free)} need no Python, {groups} of them groups."
    )
    print(f"{loaded} of those load: {loaded / len(free):.1%}. Refused:")
    for cause, count in causes.most_common():
        print(f"{count:6}  {cause}")
    keys_in_python = Counter(k for keys in files.values() for k, v in keys.items() if PYTHON in repr(v))
    print("Keys that hold Python:", ", ".join(f"{key} {n}" for key, n in keys_in_python.most_common(6)))
    return 0 if loaded >= 0.9 * len(free) else 1


if __name__ == "__main__":
    sys.exit(main())
