"""Runs lm-evaluation-harness's own task files on local copies of their data."""

import json
import tempfile
from pathlib import Path
from typing import Any

# A split's name and its file.
Splits = dict[str, Path]


def package_tasks() -> Path:
    import lm_eval

    return Path(lm_eval.__file__).parent / "tasks"


def on_local_data(task_file: Path, splits: Splits) -> dict[str, Any]:
    """The keys of a task file that includes `task_file` and reads `splits` in place of the hub's data."""
    return {
        "include": str(task_file),
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {name: str(path) for name, path in splits.items()}},
        "training_split": "train" if "train" in splits else None,
        "validation_split": None,
        "test_split": "test",
    }


def sample_line(sample: dict[str, Any]) -> dict[str, Any]:
    """A logged sample in the form of a line of Drover's samples."""
    responses = [response[0] for response in sample["resps"]]
    if isinstance(responses[0], str):
        return {"index": sample["doc_id"], "reply": responses[0]}
    scores = [r if isinstance(r, float) else r[0] for r in responses]
    return {"index": sample["doc_id"], "loglikelihoods": [float(score) for score in scores]}


def load_model(name: str, batch_size: int = 1, **options: Any) -> Any:
    from lm_eval.models.huggingface import HFLM

    return HFLM(pretrained=name, dtype="float32", device="cpu", batch_size=batch_size, **options)


def evaluate(model: Any, name: str, keys: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The metrics, under Drover's names, and the rows of the task that `keys` describe."""
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.yaml").write_text(json.dumps({**keys, "task": name}))
        manager = TaskManager(include_path=folder, include_defaults=False)
        result = simple_evaluate(model, tasks=[name], task_manager=manager, bootstrap_iters=0, **options)
    metrics = {
        key.removesuffix(",none"): float(value)
        for key, value in result["results"][name].items()
        if "," in key and "_stderr" not in key
    }
    rows = {sample["doc_id"]: sample_line(sample) for sample in result["samples"][name]}
    return {"metrics": metrics, "rows": [rows[index] for index in sorted(rows)]}
