"""Task files and shipped tasks, beside what lm-evaluation-harness made of them with the tiny models."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from hub_server import running_hub
from support import GPT2, MODELS, ROOT, drover, read_jsonl, summary, write_config, write_jsonl

TASKS = ROOT / "tests/fixtures/tasks"
EXPECTED = json.loads((TASKS / "expected.json").read_text())


def evaluate(tasks, *options, model=GPT2, status=0, **settings):
    config = {
        "experiment": {"base_model": str(model), "output_dir": "out"},
        "evaluation": {"tasks": tasks, **settings},
    }
    return drover("run", write_config(config), "--threads", 1, *options, status=status)


def entries():
    return {entry["task"]: entry for entry in summary()["evaluation"]}


def assert_like_the_harness(entry, expected):
    assert entry["metrics"] == pytest.approx(expected["metrics"], rel=1e-4, abs=1e-9), entry["task"]
    lines = read_jsonl(f"out/{entry['samples']}") if expected["rows"] else []
    for ours, theirs in zip(lines, expected["rows"], strict=True):
        assert ours["index"] == theirs["index"]
        if "reply" in theirs:
            assert ours["reply"] == theirs["reply"], entry["task"]
        else:
            scores = theirs["loglikelihoods"]
            if (
                "acc_mutual_info" in entry["metrics"]
            ):  # the harness also lists each choice without its context
                scores = scores[: len(scores) // 2]
            assert ours["loglikelihoods"] == pytest.approx(scores, abs=3e-4), entry["task"]


def model_folder(name):
    if name != "bos":
        return MODELS / name
    path = shutil.copytree(MODELS / "llama", Path("bos").resolve()) / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"post_processor": EXPECTED["bos_processor"]}))
    return path.parent


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_task_files_score_as_in_the_harness(name):
    run = EXPECTED["runs"][name]
    evaluate(run["tasks"], model=model_folder(run["model"]), include_path=str(TASKS), **run["settings"])
    assert entries().keys() == run["results"].keys()
    for task, entry in entries().items():
        assert_like_the_harness(entry, run["results"][task])


def test_each_shipped_task_scores_as_the_harnesss_own():
    """LAMBADA has no training split, so its solved rows are its own."""
    tasks = [
        {
            "task": task,
            "dataset": write_jsonl(f"{task}.jsonl", case["rows"]),
            "fewshot_dataset": write_jsonl(
                f"{task}_solved.jsonl", case["rows" if "lambada" in task else "solved"]
            ),
        }
        for task, case in EXPECTED["shipped"].items()
    ]
    evaluate(tasks, model=MODELS / "llama", num_fewshot=1)
    assert list(entries()) == list(EXPECTED["shipped"])
    for task, entry in entries().items():
        assert_like_the_harness(entry, EXPECTED["shipped"][task]["result"])


def test_a_group_file_finds_its_tasks_beside_it():
    evaluate([{"include": str(TASKS / "exam.yaml")}])
    assert_like_the_harness(entries()["exam"], EXPECTED["runs"]["plain"]["results"]["exam"])


def test_a_groups_metric_that_no_task_has_is_named():
    group = {"include": str(TASKS / "exam.yaml"), "aggregate_metric_list": [{"metric": "accuracy"}]}
    assert "'accuracy' adds no figure to the group" in evaluate([group], "--dry-run").stderr


def test_keys_may_stand_in_the_config_and_the_resolved_config_reads_the_same_files():
    shutil.copy(TASKS / "table.csv", "table.csv")
    evaluate([yaml.safe_load((TASKS / "table.yaml").read_text())])
    assert_like_the_harness(entries()["table"], EXPECTED["runs"]["plain"]["results"]["table"])
    (resolved,) = Path("out").resolve().glob("*.yaml")
    Path("elsewhere").mkdir()
    drover("run", resolved, "--threads", 1, cwd="elsewhere")
    assert summary("elsewhere/out")["evaluation"] == summary()["evaluation"]


def test_a_limit_changes_no_row_of_a_table():
    """The first weights are whole numbers, but the column is of reals."""
    shown = evaluate([{"include": str(TASKS / "table.yaml")}], "--dry-run", limit=2).stdout
    assert "(2.0):[[ no]]" in shown and "2 rows" in shown


def test_a_table_gives_no_type_to_the_texts_of_a_file_beside_it():
    Path("more.csv").write_text("q,a\n1,2\n")
    files = [write_jsonl("rows.jsonl", [{"q": "cat", "a": "dog"}]), "more.csv"]
    task = {"task": "t", "output_type": "loglikelihood", "doc_to_text": "q", "doc_to_target": " {{a}}"}
    assert "cat[[ dog]]" in evaluate([task | {"dataset": {"path": files}}], "--dry-run").stdout


def test_a_tasks_table_may_start_with_excels_sep_line():
    Path("rows.csv").write_text("sep=;\nq;a\ncat;dog\n")
    task = {"task": "t", "output_type": "loglikelihood", "doc_to_text": "q", "doc_to_target": " {{a}}"}
    assert "cat[[ dog]]" in evaluate([task | {"dataset": "rows.csv"}], "--dry-run").stdout


def test_an_entry_overrides_the_section_and_name_lets_a_task_run_twice():
    quiz = {"include": str(TASKS / "quiz.yaml")}
    tasks = [quiz, quiz | {"name": "bare", "num_fewshot": 0, "limit": 2, "precisions": ["fp32", "int8"]}]
    shown = evaluate(tasks, "--dry-run", num_fewshot=1, limit=3).stdout
    assert "on quiz, 1-shot: 3 rows" in shown and "on bare, 0-shot: 2 rows" in shown
    evaluate(tasks, num_fewshot=1, limit=3)
    found = [(e["task"], e["precision"], e["rows"]) for e in summary()["evaluation"]]
    assert found == [("quiz", "fp32", 3), ("bare", "fp32", 2), ("bare", "int8", 2)]


def test_name_in_a_path_gives_each_task_of_a_group_its_own_rows():
    cases = {"ARC-Easy": "arc_easy", "ARC-Challenge": "arc_challenge"}
    for count, (name, task) in enumerate(cases.items(), 1):
        write_jsonl(f"{name}.jsonl", EXPECTED["shipped"][task]["rows"][:count])
    evaluate([{"task": "ai2_arc", "dataset": "{name}.jsonl"}])
    assert {task: entry["rows"] for task, entry in entries().items()} == {"arc_challenge": 2, "arc_easy": 1}
    assert "write {name}" in evaluate([{"task": "ai2_arc", "dataset": "ARC-Easy.jsonl"}], status=2).stderr


def test_wikitexts_raw_file_is_read_as_its_pages():
    pages = [" = One = \n \n A cat . \n \n = = Part = = \n It sat . \n ", " = Two = \n \n A dog . \n"]
    Path("wiki.test.raw").write_text(" \n" + "\n".join(pages))
    rows = write_jsonl("pages.jsonl", [{"page": page} for page in pages])
    evaluate(
        [
            {"task": "wikitext", "dataset": "wiki.test.raw"},
            {"task": "wikitext", "name": "rows", "dataset": rows},
        ]
    )
    assert entries()["wikitext"]["rows"] == 2
    assert entries()["wikitext"]["metrics"] == entries()["rows"]["metrics"]


def test_sampled_replies_follow_the_seed_and_not_the_shards():
    def replies(*options, **settings):
        sampling = {"do_sample": True, "temperature": 1.0, "max_gen_toks": 6}
        evaluate(
            [{"include": str(TASKS / "replies.yaml"), "generation_kwargs": sampling}], *options, **settings
        )
        return [line["reply"] for line in read_jsonl(f"out/{entries()['replies']['samples']}")]

    assert replies() == replies(shard_rows=2) != replies("--set", "experiment.seed=1")


QUIZ = {"task": "q", "output_type": "multiple_choice", "doc_to_text": "text", "doc_to_target": "label"}
QUIZ |= {"doc_to_choice": ["a", "b"], "dataset": "rows.jsonl"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"doc_to_text": "{{ txet }}"},
            ["rows.jsonl:1", "doc_to_text", "run.yaml:", "txet", "has 'text', 'label'"],
        ),
        ({"doc_to_target": "lable"}, ["rows.jsonl:1", "every row"]),
        ({"doc_to_choice": "{{ text }}"}, ["rows.jsonl:1", "neither a column nor a list"]),
        ({"doc_to_choice": "{{ [text, other] }}"}, ["rows.jsonl:1", "a column that the row lacks"]),
        ({"doc_to_choice": ["a", ""], "target_delimiter": ""}, ["rows.jsonl:1", "adds no token"]),
        ({"num_fewshot": 3}, ["num_fewshot is 3", "only 2"]),
        ({"max_length": 2, "doc_to_choice": ["a", "zebras"]}, ["more than the max_length of 2"]),
        ({"output_type": "generate_until", "max_length": 256}, ["lower max_gen_toks"]),
        ({"targets": [str(MODELS / "bert")]}, ["bert cannot be scored on q", "no causal language model"]),
        ({"dataset": {"path": "rows.jsonl", "text": "{text}"}}, ["doc_to_text", "output_type: classify"]),
    ],
)
def test_bad_rows_are_found_before_any_job(keys, words):
    write_jsonl("rows.jsonl", [{"text": f"row {i}", "label": i % 2} for i in range(3)])
    said = evaluate([QUIZ | keys], status=2).stderr
    assert all(word in said for word in words), said
    assert not Path("out").exists()


def test_an_answer_that_is_no_choice_counts_as_wrong_and_is_named():
    write_jsonl("rows.jsonl", [{"text": "a cat", "label": label} for label in (0, 1, 2)])
    said = evaluate([QUIZ]).stderr
    assert "1 of 3 rows count as wrong" in said and "rows.jsonl:3" in said
    assert entries()["q"]["metrics"]["acc"] == pytest.approx(1 / 3)


def test_rank_by_must_name_a_figure():
    write_jsonl("rows.jsonl", [{"text": "a cat", "label": 0}])
    assert "such as q/acc_norm" in evaluate([QUIZ], rank_by="q/acc_nurm", status=2).stderr
    evaluate([QUIZ], "--dry-run", rank_by="q/acc_norm")


def test_a_released_config_may_still_lend_anchors_from_evaluation():
    write_jsonl("dev.jsonl", [{"premise": "a cat", "hypothesis": "a dog", "label": "neutral"}])
    Path("run.yaml").write_text(
        f"evaluation: &shared {{limit: 1, splits: {{dev: dev.jsonl}}}}\n"
        f"experiment: {{base_model: {GPT2}}}\nmnli_validation: *shared\n"
    )
    drover("run", "run.yaml", "--dry-run")


def test_a_shipped_task_fetches_its_splits_from_the_hub(monkeypatch):
    case = EXPECTED["shipped"]["arc_easy"]
    card = {"configs": [{"config_name": name, "data_dir": name} for name in ["ARC-Challenge", "ARC-Easy"]]}
    files = {"README.md": f"---\n{yaml.safe_dump(card)}---\n".encode(), "ARC-Challenge/test.jsonl": b"{}\n"}
    for split, rows in [("test", case["rows"]), ("train", case["solved"])]:
        files[f"ARC-Easy/{split}.jsonl"] = Path(write_jsonl("rows.jsonl", rows)).read_bytes()
    with running_hub() as hub:
        hub.publish("datasets/allenai/ai2_arc", files)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        evaluate(["arc_easy"], model=MODELS / "llama", num_fewshot=1)
    assert_like_the_harness(entries()["arc_easy"], case["result"])
