#!/usr/bin/env python3
"""Sends a finished run, or each variant of a grid, to Weights & Biases. Needs `pip install wandb`.

WANDB_MODE=offline writes the run under ./wandb instead, for `wandb sync` on a machine with a network.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import wandb
import yaml


def read_summary(folder: Path) -> dict[str, Any]:
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary


def cell(value: object) -> object:
    """A table's column must have one type, which lists and objects of varying shape do not."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def send(folder: Path, project: str, entity: str | None) -> None:
    summary = read_summary(folder)
    variant = summary.get("variant")
    with wandb.init(
        project=project,
        entity=entity,
        name=variant or summary["name"],
        group=summary["name"] if variant else None,
        config=yaml.safe_load((folder / "config.resolved.yaml").read_text()),
    ) as run:
        for stage in summary["stages"]:
            run.define_metric(f"{stage['name']}/*", step_metric=f"{stage['name']}/step")
        if (folder / "metrics.jsonl").exists():
            with (folder / "metrics.jsonl").open() as lines:
                for line in map(json.loads, lines):
                    stage_name = line.pop("stage")
                    run.log({f"{stage_name}/{key}": value for key, value in line.items()})
        for key in ("sweep", "stages", "forgetting", "validation"):
            if rows := summary.get(key):
                data = [[cell(row.get(name)) for name in rows[0]] for row in rows]
                run.log({key: wandb.Table(columns=list(rows[0]), data=data)})
        run.summary["validation_accuracy"] = summary["validation_accuracy"]
        run.summary["status"] = summary["status"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a run's output folder")
    parser.add_argument("--project", default="drover")
    parser.add_argument("--entity", help="a user or a team (default: your own)")
    args = parser.parse_args()
    if not (args.folder / "summary.json").is_file():
        parser.error(f"{args.folder} is not the output folder of a run: it has no summary.json")
    variants = [entry["variant"] for entry in read_summary(args.folder).get("variants", [])]
    for name in variants or [""]:
        send(args.folder / name, args.project, args.entity)


if __name__ == "__main__":
    main()
