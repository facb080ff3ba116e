"""A dataset's path as a list, a glob, a folder or a hub data set, and what is said of its rows."""

import json
import re
from pathlib import Path

import pytest
import yaml
from support import GPT2, drover, summary, write_config, write_jsonl
from test_hub import hub as hub

CARD = """---
license: mit
configs:
- config_name: easy
  data_files:
  - split: train
    path: easy/train-*
  - split: test
    path: [easy/b.jsonl, "easy/**/a.jsonl"]
- config_name: hard
  data_dir: hard
---
# Sums
"""


def rows_of(word, count=1):
    return (json.dumps({"text": f"a {word}"}) + "\n").encode() * count


def write_files(files, folder="."):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def config_of(dataset, **stage):
    stages = [{"name": "s", "dataset": dataset, "training": {"max_steps": 1}, **stage}]
    return write_config(
        {"experiment": {"base_model": GPT2, "output_dir": "out"}, "progressive_stages": stages}
    )


def dry_run(dataset, status=0, **stage):
    return drover("run", config_of(dataset, **stage), "--dry-run", status=status)


def read(dataset):
    """The number of rows, the first one's word, and the warnings."""
    done = dry_run(dataset)
    count, word = re.search(r"rows +(\d+).*a\[\[ (\w+)", done.stdout, re.DOTALL).groups()
    return int(count), word, done.stderr


SHARDS = {"d/train-00000-of-00002.jsonl": rows_of("cat"), "d/train-00001-of-00002.jsonl": rows_of("dog", 2)}


@pytest.mark.parametrize("path", ["d/train-*.jsonl", "**/train-*", "d/*", "d", "d/", list(SHARDS)])
def test_shards_are_read_in_order(path):
    write_files({**SHARDS, "d/README.md": b"# Pets", "d/.hidden.jsonl": rows_of("man")})
    assert read({"path": path}) == (3, "cat", "")
    assert read({"path": path, "offset": 1, "limit": 1}) == (1, "dog", "")
    assert read({"path": path, "sort_by": "text", "descending": True}) == (3, "dog", "")


def test_a_list_keeps_its_order_and_may_mix_formats():
    write_files({"a.jsonl": rows_of("cat"), "b.csv": b"text\na dog\n", "empty.jsonl": b""})
    assert read({"path": ["b.csv", "empty.jsonl", "a.jsonl"]}) == (2, "dog", "")
    assert "a.jsonl twice" in dry_run({"path": ["a.jsonl", "*.jsonl"]}, 2).stderr


def test_a_bad_row_is_named_by_its_own_file():
    write_files({**SHARDS, "d/train-00001-of-00002.jsonl": rows_of("dog") + b'{"txt": "x"}'})
    assert "train-00001-of-00002.jsonl:2: there is no column 'text'" in dry_run("d", 2).stderr


def test_one_shard_of_several_warns():
    write_files({**SHARDS, "part-00000.jsonl": rows_of("cat"), "part-00001.jsonl": rows_of("dog")})
    write_files({"2023.jsonl": rows_of("cat"), "2024.jsonl": rows_of("dog")})
    assert "only 1 of the 2 shards" in read("d/train-00001-of-00002.jsonl")[2]
    assert "part-*.jsonl names them all" in read("part-00000.jsonl")[2]
    assert read("2023.jsonl")[2] == ""
    Path("d/train-00000-of-00002.jsonl").unlink()
    assert "only 1 of the 2 shards" in read("d")[2]


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (["train.jsonl", "dev.jsonl"], "validation"),
        (["my_train.jsonl", "dev_matched.jsonl"], "dev_matched"),
        (["train/0000.jsonl", "test/0000.jsonl"], "test"),
        (["data/train-00000-of-00001.jsonl", "data/test_sft-00000-of-00001-ab12.jsonl"], "test_sft"),
    ],
)
def test_a_folder_has_the_splits_that_its_names_show(names, split):
    write_files({names[0]: rows_of("cat"), names[1]: rows_of("dog")}, "d")
    assert read("d") == (1, "cat", "")
    assert read({"path": "d", "split": split}) == (1, "dog", "")
    assert "it has no split 'other'; it has: " in dry_run({"path": "d", "split": "other"}, 2).stderr
    assert "one of these as its split" in dry_run("d", 2, eval_dataset="d").stderr


def test_nothing_in_a_folder_is_passed_over_in_silence():
    write_files({"train.jsonl": rows_of("cat"), "more.jsonl": rows_of("dog")}, "d")
    assert "more.jsonl is not read" in read("d")[2]
    assert "the path names files" in dry_run({"path": "d/train.jsonl", "split": "test"}, 2).stderr
    assert "matches no file" in dry_run("d/*.csv", 2).stderr
    assert "d/train: no such file" in dry_run("d/train", 2).stderr
    write_files({"data-00000-of-00001.arrow": b"\xff\xff\xff\xff" + bytes(8), "state.json": b"{}"}, "saved")
    assert "to_parquet" in dry_run("saved", 2).stderr


SUMS = {
    "README.md": CARD.encode(),
    "easy/train-00000-of-00002.jsonl": rows_of("cat"),
    "easy/train-00001-of-00002.jsonl": rows_of("dog", 100),
    "easy/deep/a.jsonl": rows_of("man"),
    "easy/b.jsonl": rows_of("woman"),
    "hard/train.jsonl": rows_of("ball"),
    "hard/test.jsonl": rows_of("mat"),
}


@pytest.mark.parametrize("path", ["sums", "org/sums", "hf://datasets/org/sums", "org/sums@main"])
def test_a_card_gives_subsets_and_splits(hub, path):
    write_files(SUMS, "sums")
    hub.publish("datasets/org/sums", SUMS)
    assert read({"path": path, "name": "easy"}) == (101, "cat", "")
    assert not any("hard" in r.path or "b.jsonl" in r.path for r in hub.requests)
    assert read({"path": path, "name": "easy", "split": "test"}) == (2, "woman", "")
    assert read({"path": path, "name": "hard", "split": "test"}) == (1, "mat", "")
    assert "one of these as its name: easy, hard" in dry_run(path, 2).stderr
    assert "offset and limit" in dry_run({"path": path, "name": "easy", "split": "train[:5]"}, 2).stderr


@pytest.mark.parametrize(
    "card", [CARD.replace("\n", "\r").encode(), CARD.encode("utf-16")], ids=["cr", "utf-16"]
)
def test_a_card_is_read_however_it_was_saved(card):
    write_files(SUMS | {"README.md": card}, "sums")
    assert read({"path": "sums", "name": "easy", "split": "test"}) == (2, "woman", "")


def test_a_hub_data_set_is_cached_and_listed_among_the_sources(hub, monkeypatch):
    hub.publish("datasets/org/sums", SUMS)
    drover("run", config_of({"path": "org/sums", "name": "easy"}))
    assert (
        yaml.safe_load(Path("out/config.resolved.yaml").read_text())["progressive_stages"][0]["dataset"][
            "path"
        ]
        == "org/sums"
    )
    assert "hf://datasets/org/sums/easy/train-00001-of-00002.jsonl" in str(summary())
    hub.requests.clear()
    assert read({"path": "org/sums", "name": "easy"}) == (101, "cat", "")
    assert hub.requests == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in dry_run({"path": "org/sums", "name": "hard"}, 2).stderr
    next(Path("cache").rglob(".listings/*")).unlink()
    assert "only the files in the cache are known" in read({"path": "org/sums", "name": "easy"})[2]


def test_a_hub_path_may_be_a_glob_or_a_folder(hub):
    hub.publish("datasets/org/sums", SUMS)
    assert read("hf://datasets/org/sums/easy/train-*") == (101, "cat", "")
    assert read("hf://datasets/org/sums/hard") == (1, "ball", "")
    assert "only 1 of the 2 shards" in read("hf://datasets/org/sums/easy/train-00000-of-00002.jsonl")[2]
    assert "as a hub id: the hub does not have it" in dry_run("org/nothing", 2).stderr
    hub.requests.clear()
    assert "no such file" in dry_run("data/train.jsonl", 2).stderr
    assert hub.requests == []


@pytest.mark.parametrize("place", ["dataset", "experiment"])
def test_a_templates_variables_may_be_in_the_config(place):
    Path("t.jinja").write_text(
        "{{ mood }}{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    parts = {
        "experiment": {"base_model": GPT2, "chat_template": "t.jinja"},
        "dataset": {"path": write_jsonl("qa.jsonl", [{"prompt": "a", "completion": "b"}]), "chat": True},
    }
    parts[place]["chat_template_kwargs"] = {"mood": "kind "}
    config = {
        "experiment": parts["experiment"],
        "progressive_stages": [{"name": "s", "dataset": parts["dataset"]}],
    }
    assert "kind user:a" in drover("run", write_config(config), "--dry-run").stdout


def test_what_goes_unused_is_named_once_and_kept_in_the_summary():
    done = drover("run", config_of(write_jsonl("a.jsonl", [{"text": "a cat", "colour": "red"}] * 3)))
    assert done.stderr.count("'colour'") == 1
    assert summary()["warnings"] == ["stage s: dataset: not used: 'colour'"]
