"""Runs lm-evaluation-harness, and gives its results in the form of Drover's."""

import json
import tempfile
from pathlib import Path
from typing import Any

# The harness's file for each shipped task but MMLU's.
TASK_FILES = {
    "arc_easy": "arc/arc_easy.yaml",
    "arc_challenge": "arc/arc_challenge.yaml",
    "openbookqa": "openbookqa/openbookqa.yaml",
    "piqa": "piqa/piqa.yaml",
    "winogrande": "winogrande/default.yaml",
    "boolq": "super_glue/boolq/default.yaml",
    "lambada_openai": "lambada/lambada_openai.yaml",
    "lambada_standard": "lambada/lambada_standard.yaml",
    "wikitext": "wikitext/wikitext.yaml",
    "gsm8k": "gsm8k/gsm8k.yaml",
    "mnli_mismatch": "glue/mnli/mismatch.yaml",
    **{name: f"glue/{name}/default.yaml" for name in "cola sst2 mrpc qqp qnli rte wnli mnli".split()},
}


def package_tasks() -> Path:
    import lm_eval

    return Path(lm_eval.__file__).parent / "tasks"


def load_model(name: str, batch_size: int = 1, **options: Any) -> Any:
    from lm_eval.models.huggingface import HFLM

    return HFLM(pretrained=name, dtype="float32", device="cpu", batch_size=batch_size, **options)


def sample_line(sample: dict[str, Any]) -> dict[str, Any]:
    responses = [response[0] for response in sample["resps"]]
    if isinstance(responses[0], str):
        return {"index": sample["doc_id"], "reply": responses[0]}
    scores = [r if isinstance(r, float) else r[0] for r in responses]
    return {"index": sample["doc_id"], "loglikelihoods": [float(score) for score in scores]}


def evaluate(model: Any, folder: Path, tasks: list[str], **options: Any) -> dict[str, Any]:
    """The metrics and rows of each task and group that `tasks`, which are defined in `folder`, stand for."""
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=folder, include_defaults=False)
    result = simple_evaluate(model, tasks=tasks, task_manager=manager, bootstrap_iters=0, **options)
    found = {}
    for name, figures in result["results"].items():
        metrics = {k.removesuffix(",none"): v for k, v in figures.items() if "," in k and "_stderr" not in k}
        rows = {sample["doc_id"]: sample_line(sample) for sample in result["samples"].get(name, [])}
        found[name] = {"metrics": metrics, "rows": [rows[index] for index in sorted(rows)]}
    return found


def evaluate_copy(model: Any, task: str, rows: Path, solved: Path | None = None, **options: Any) -> Any:
    """The same for one of the harness's own tasks, on local files in place of the hub's."""
    files = dict.fromkeys(["test", "validation", "validation_matched", "validation_mismatched"], str(rows))
    files |= dict.fromkeys(["train", "dev"], str(solved or rows))
    keys = {
        "include": str(package_tasks() / TASK_FILES.get(task, f"mmlu/default/{task}.yaml")),
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": files},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.yaml").write_text(json.dumps(keys))
        return evaluate(model, Path(folder), [task], **options)[task]
