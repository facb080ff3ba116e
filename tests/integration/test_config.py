"""Starter configs, the schema, and data files as a run meets them."""

import csv
import gzip
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from support import GPT2, ROOT, drover, full_config, mnli_rows, summary, write_config, write_jsonl


@pytest.fixture
def schema():
    found = json.loads(drover("schema").stdout)
    jsonschema.Draft7Validator.check_schema(found)
    return found


def test_the_schema_takes_good_configs_and_refuses_bad_ones(schema):
    starters = [
        drover("init", kind, "--output", "-").stdout
        for kind in ["stages", "evaluation", "validation", "sweep", "command"]
    ]
    for text in starters + [path.read_text() for path in (ROOT / "configs").glob("*.yaml")]:
        jsonschema.validate(yaml.safe_load(text), schema)
    for training in [{"lr": 1}, {"batch_size": 0}, {"learning_rate": "fast"}, {"lr_scheduler": "step"}]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"progressive_stages": [{"name": "a", "training": training}]}, schema)


def test_the_manual_has_every_key(schema):
    def keys(node):
        if isinstance(node, dict):
            yield from node.get("properties", {})
            for child in node.values():
                yield from keys(child)

    page = (ROOT / "docs/config.md").read_text()
    missing = {key for key in keys(schema) if f"`{key}`" not in page} - {"grid", "presets"}
    assert not missing, "run scripts/update_config_docs.py"


def test_init_keeps_an_existing_file():
    Path("sweep.yaml").write_text("mine")
    assert "exists" in drover("init", "sweep", status=2).stderr
    assert Path("sweep.yaml").read_text() == "mine"
    drover("init", "sweep", "--force")
    assert "precision_sweep" in yaml.safe_load(Path("sweep.yaml").read_text())
    assert "stages, validation" in drover("init", "other", status=2).stderr


def test_the_starters_are_whole_configs():
    write_jsonl("qa.jsonl", [{"question": "how many", "answer": "two\n#### 2"}] * 8)
    write_jsonl("nli.jsonl", mnli_rows(4))
    model = f"experiment.base_model={ROOT}/tests/fixtures/models/llama"
    changes = {
        "stages": [
            "progressive_stages.*.dataset.path=qa.jsonl",
            "progressive_stages.*.dataset.offset=0",
            "progressive_stages.0.eval_dataset.path=qa.jsonl",
        ],
        "validation": ["mnli_validation.splits.*=nli.jsonl"],
        "sweep": [],
        "command": [],
    }
    for kind, sets in changes.items():
        drover("init", kind)
        preset = {"stages": ["--preset", "quick"], "validation": ["--preset", "full"]}.get(kind, [])
        drover(
            "run",
            f"{kind}.yaml",
            "--dry-run",
            "--allow-commands",
            *preset,
            *(f"--set={s}" for s in [model, *sets]),
        )


def test_a_bad_key_file_or_row_stops_the_run_before_any_job():
    config = full_config()
    write_config(config)
    stage = "--set=progressive_stages.0"
    assert "'learning_rate'" in drover("run", "run.yaml", f"{stage}.training.lr=1", status=2).stderr
    assert "none.csv" in drover("run", "run.yaml", f"{stage}.dataset.path=none.csv", status=2).stderr
    with Path("dev.jsonl").open("a") as out:
        out.write('{"premise": "a", "hypothesis": "b", "label": "\\u001b[31m"}\n')
    message = drover("run", "run.yaml", status=2).stderr
    assert "dev.jsonl:41: the label" in message
    assert "\x1b" not in message
    assert not Path("out/summary.json").exists()


def test_every_format_gives_the_same_predictions():
    rows = mnli_rows(9)
    rows[0]["premise"] = '"Café," he said; twice'
    Path("a.json.gz").write_bytes(gzip.compress(json.dumps(rows, indent=1).encode()))
    with Path("b.csv").open("w", encoding="utf-16", newline="") as out:
        table = [["Dev rows"], [], ["Premise", "Hypothesis", "Label"], *(row.values() for row in rows)]
        csv.writer(out, delimiter=";").writerows(table)
    splits = {"clean": write_jsonl("c.jsonl", rows), "packed": "a.json.gz", "excel": "b.csv"}
    config = {"experiment": {"base_model": GPT2, "output_dir": "out"}, "mnli_validation": {"splits": splits}}
    drover("run", write_config(config))
    predictions = [Path("out", result["predictions"]).read_text() for result in summary()["validation"]]
    assert len(predictions) == 3
    assert len(set(predictions)) == 1
    assert predictions[0].count("\n") == 9
