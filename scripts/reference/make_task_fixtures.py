"""Write made-up rows for the task files in tests/fixtures/tasks and for each shipped task, and in
expected.json what lm-evaluation-harness makes of them with the tiny models."""

import csv
import json
import os
import random
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
WORDS = "the cat dog man sat has is on in a red ball mat house reading playing outside café it's".split()
WIKI = (
    '= The " red " ball = \n It ( a ball ) is 3 @.@ 5 ° C , or 1 @,@ 000 [ N ] ; the cats \' well @-@ read '
)
WIKI += "{ house } : \n \n = = A dog 's = = \n N . Is it ' red ' ? Yes ! = = = = So = = = \n"

QUIZZES = ["quiz", "quiz_from_itself", "quiz_samples"]
# Each run's model and tasks, and its other keys of `evaluation`. The model "bos" is llama with BOS_PROCESSOR.
RUNS: dict[str, tuple[str, list[str], dict[str, Any]]] = {
    "plain": ("gpt2", ["exam", "ending", "passages", "replies"], {}),
    "short": ("llama", ["quiz", "passages", "replies"], {"max_length": 16}),
    "more shots": ("llama", ["quiz", "table"], {"num_fewshot": 6, "fewshot_seed": 2**32 + 7, "limit": 4}),
    "chat": (
        "llama",
        [*QUIZZES, "replies"],
        {"apply_chat_template": True, "system_instruction": "Be brief."},
    ),
    "one turn": ("gpt2", QUIZZES, {"apply_chat_template": True, "fewshot_as_multiturn": False}),
    "bos": ("bos", ["quiz", "ending", "passages", "replies"], {}),
}
BOS = "<|endoftext|>"
BOS_PROCESSOR = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": BOS, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {BOS: {"id": BOS, "ids": [0], "tokens": [BOS]}},
}

rng = random.Random(0)
Row = dict[str, Any]


def words(most: int = 6) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(2, most)))


def quiz_row() -> Row:
    choices = [words(3), "a red ball", 'say "it\'s"'][: rng.randint(2, 3)]
    return {"topic": rng.choice(WORDS), "question": words(), "choices": choices, "answer": rng.randrange(2)}


def science_row(key: str) -> Row:
    choices = {"text": [words(3) for _ in "ABC"], "label": list("ABC")}
    return {key: words(), "choices": choices, "answerKey": rng.choice("ABC")}


def labelled(*columns: str, classes: int = 2) -> Callable[[], Row]:
    return lambda: {
        **{column: words() + rng.choice(["", ".", " "]) for column in columns},
        "label": rng.randrange(classes),
    }


SHIPPED: dict[str, Callable[[], Row]] = {
    "arc_easy": lambda: science_row("question"),
    "arc_challenge": lambda: science_row("question"),
    "openbookqa": lambda: science_row("question_stem"),
    "piqa": labelled("goal", "sol1", "sol2"),
    "winogrande": lambda: {
        "sentence": f"{words()} _ {words()}. ",
        "option1": words(2),
        "option2": words(2),
        "answer": rng.choice("12"),
    },
    "boolq": labelled("passage", "question"),
    "mmlu_us_foreign_policy": lambda: {
        "question": f" {words()} ",
        "choices": [words(2) for _ in "ABCD"],
        "answer": rng.randrange(4),
    },
    "lambada_openai": lambda: {"text": f"{words()}\n{words()}"},
    "lambada_standard": lambda: {"text": words()},
    "wikitext": lambda: {"page": f" {WIKI} {words()} \n"},
    "gsm8k": lambda: {"question": words(), "answer": f"{words()}\n#### 1,{rng.randrange(100, 999)}"},
    "cola": labelled("sentence"),
    "sst2": labelled("sentence"),
    "mrpc": labelled("sentence1", "sentence2"),
    "qqp": labelled("question1", "question2"),
    "qnli": labelled("question", "sentence"),
    "rte": labelled("sentence1", "sentence2"),
    "wnli": labelled("sentence1", "sentence2"),
    "mnli": labelled("premise", "hypothesis", classes=3),
    "mnli_mismatch": labelled("premise", "hypothesis", classes=3),
}


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def write_data(folder: Path) -> None:
    asked = [quiz_row() for _ in range(5)]
    write_rows(folder / "quiz_test.jsonl", asked + 2 * asked[:1])
    write_rows(folder / "quiz_train.jsonl", [quiz_row() for _ in range(30)])
    with (folder / "table.csv").open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["text", "weight", "note", "label"])
        table.writerows(
            [f"{words()}, too", [1, 2, 2.5][i // 4], ["", "7", "so"][i % 3], i % 2] for i in range(9)
        )


def run(model: str, tasks: list[str], settings: dict[str, Any], scratch: Path) -> dict[str, Any]:
    folder = FIXTURES / "models" / model
    if model == "bos":
        folder = Path(shutil.copytree(FIXTURES / "models/llama", scratch / "bos"))
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": BOS_PROCESSOR}))
    options = {key.replace("fewshot_seed", "fewshot_random_seed"): value for key, value in settings.items()}
    loaded = harness.load_model(str(folder), max_length=options.pop("max_length", None))
    results = harness.evaluate(loaded, FIXTURES / "tasks", tasks, **options)
    results = {name.rpartition("::")[2]: result for name, result in results.items()}
    return {"model": model, "tasks": tasks, "settings": settings, "results": results}


def run_shipped(model: Any, task: str, scratch: Path) -> dict[str, Any]:
    rows, solved = ([SHIPPED[task]() for _ in range(count)] for count in (3, 4))
    files = write_rows(scratch / f"{task}.jsonl", rows), write_rows(scratch / f"{task}_solved.jsonl", solved)
    result = harness.evaluate_copy(model, task, *files, num_fewshot=0 if task == "wikitext" else 1)
    return {"rows": rows, "solved": solved, "result": result}


def main() -> None:
    os.chdir(FIXTURES / "tasks")
    write_data(Path())
    with tempfile.TemporaryDirectory() as scratch:
        runs = {name: run(*arguments, Path(scratch)) for name, arguments in RUNS.items()}
        model = harness.load_model(str(FIXTURES / "models/llama"))
        shipped = {task: run_shipped(model, task, Path(scratch)) for task in SHIPPED}
    draws = [(0, 5, 5), (1234, 21, 4), (1234, 22, 4), (7, 85, 6), (7, 86, 6), (2**40, 400000, 700)]
    sampled = [[*draw, random.Random(draw[0]).sample(range(draw[1]), draw[2])[-4:]] for draw in draws]
    expected = {"bos_processor": BOS_PROCESSOR, "sampled": sampled, "runs": runs, "shipped": shipped}
    Path("expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
