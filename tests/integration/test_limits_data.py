"""The limits on labels, tasks, mixes and practice, under the caps of test_limits.py."""

import os
from pathlib import Path

import pytest
import yaml
from support import GPT2, drover, write_config, write_jsonl
from test_limits import MIB, cap, refusal

MOST_LABELS = 65536


def stage(dataset, **keys):
    return {"progressive_stages": [{"name": "first", "dataset": dataset, **keys}]}


def labelled(labels):
    return stage(write_jsonl("rows.jsonl", [{"text": "a", "label": x} for x in labels]), task="classify")


def prompts(count):
    return write_jsonl("rows.jsonl", [{"prompt": "a", "completion": "b"}] * count)


def mix_that_repeats(times):
    rows = write_jsonl("long.jsonl", [{"text": "a b " * 100}])
    return stage({"mix": [{"path": rows, "weight": times / 1000}, {"path": prompts(1), "weight": 0.001}]})


def chat(**keys):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", **keys}]
    return stage(write_jsonl("rows.jsonl", [{"messages": turns}]))


def sparse(path, size):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).touch()
    os.truncate(path, size)
    return str(Path(path).parts[0])


def task(*, text="", row=None, **keys):
    write_jsonl("rows.jsonl", [row or {"choices": ["a", "b"]}])
    quiz = {"task": "quiz", "dataset": "rows.jsonl", "output_type": "multiple_choice", "doc_to_text": "Q:"}
    quiz |= {"doc_to_choice": "choices", "doc_to_target": 0}
    Path("quiz.yaml").write_text(yaml.safe_dump(quiz | keys) + text)
    return {"evaluation": {"tasks": [{"include": "quiz.yaml"}]}}


def groups(width, depth):
    """Each group holds the next `width` times."""
    task()
    Path("tasks").mkdir()
    Path("quiz.yaml").rename("tasks/quiz.yaml")
    for i in range(depth):
        members = [f"g{i + 1}" if i + 1 < depth else "quiz"] * width
        Path(f"tasks/g{i}.yaml").write_text(yaml.safe_dump({"group": f"g{i}", "task": members}))
    return {"evaluation": {"tasks": ["g0"], "include_path": "tasks"}}


def stages_that_add_tokens():
    keys = {"dataset": prompts(1), "add_tokens": [f"<{i}>" for i in range(1024)], "finetuning_type": "full"}
    return {"progressive_stages": [{"name": f"s{i}", **keys} for i in range(65)]}


CASES = {
    "a data file": (lambda: stage(sparse("rows.jsonl", 17 << 30)), "over the limit of 16 GiB"),
    "a card": (lambda: stage(sparse("set/README.md", 8192 * MIB)), "README.md: is larger than the limit"),
    "a turn's keys": (lambda: chat(**{f"k{i}": 1 for i in range(20_000)}), "more than 1,000 keys"),
    "a turn's calls": (lambda: chat(tool_calls=[{"name": "f"}] * 20_000), "more than 1,000 tool calls"),
    "labels": (lambda: labelled(range(MOST_LABELS + 1)), "more than 65536 labels"),
    "flags": (lambda: labelled([[0, 1] * MOST_LABELS]), "the most is 65536"),
    "a label's bytes": (lambda: labelled(["a" * 1001]), "longer than 1,000 bytes"),
    "rows times labels": (lambda: labelled([i] for i in range(16_000)), "more than 250,000,000"),
    "parts": (lambda: stage({"mix": [prompts(1)] * 1001}), "at most 1,000 parts"),
    "a mix's rows": (lambda: mix_that_repeats(1e8), "more than 50,000,000 rows"),
    "a mix's tokens": (lambda: mix_that_repeats(4e7), "more than 1,000,000,000 tokens"),
    "replies": (
        lambda: stage(prompts(16_385), sampling={"replies": 1024}),
        "a stage can sample 16777216 replies",
    ),
    "added tokens": (stages_that_add_tokens, "65,536 tokens in all"),
    "a task file": (lambda: task(text="# padding\n" * MIB), "larger than the limit"),
    "a task's list": (lambda: task(tag=["a"] * 1025), "1024"),
    "includes": (lambda: task(include="quiz.yaml"), "nested more than 16 deep"),
    "groups": (lambda: groups(1, 17), "nested more than 16 deep"),
    "tasks": (lambda: groups(100, 10), "more than 10000 tasks and groups"),
    "choices": (lambda: task(row={"choices": ["a"] * 10_001}), "1 to 10000 choices"),
    "solved rows": (lambda: task(num_fewshot=1001), "num_fewshot must be at most 1000"),
    "repeats": (lambda: task(repeats=1025), "repeats must be at most 1024"),
}


def config_of(sections):
    return write_config({"experiment": {"base_model": GPT2}, **sections})


@pytest.mark.parametrize("case", CASES)
def test_a_limit(case):
    make, cause = CASES[case]
    assert cause in refusal("run", config_of(make()), "--dry-run")


def test_the_caps_leave_room_for_the_most_labels():
    config = labelled(f"{'a' * 30}{i}" for i in range(MOST_LABELS))
    config["progressive_stages"][0] |= {"eval_dataset": "rows.jsonl"}
    config["progressive_stages"].append({"name": "next", "task": "classify", "dataset": "rows.jsonl"})
    done = drover("run", config_of(config), "--dry-run", preexec_fn=cap)
    assert done.stdout.count(f"labels      {MOST_LABELS}") == 2


def test_the_caps_leave_room_for_many_numbered_files():
    Path("logs").mkdir()
    for day in range(6000):
        Path(f"logs/day{day}_0930.jsonl").write_text('{"text": "a"}\n')
    done = drover("run", config_of(stage("logs")), "--dry-run", preexec_fn=cap)
    assert "rows        6,000" in done.stdout and "shards" not in done.stderr
