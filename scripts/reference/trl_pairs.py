"""TRL's own DPOTrainer, on pairs of token ids that it takes in order."""

import tempfile
from typing import Any

import datasets
import tokenizers
import transformers
import trl

Pair = dict[str, list[int]]  # prompt_ids, chosen_ids and rejected_ids
LOGGED = ("loss", "grad_norm", "rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies")


class OnIds(trl.DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


def make_trainer(model: Any, pairs: list[Pair], reference: Any = None, **options: Any) -> Any:
    """In fp32 and without recomputing activations. The reference is the model as it is now."""
    datasets.disable_progress_bars()
    vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    padder = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="<pad>")
    settings = {
        "bf16": False,
        "gradient_checkpointing": False,
        "train_sampling_strategy": "sequential",
        **options,
    }
    config = trl.DPOConfig(
        tempfile.gettempdir(),
        use_cpu=True,
        max_length=None,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    trainer = OnIds(
        model, reference, config, train_dataset=datasets.Dataset.from_list(pairs), processing_class=padder
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def train(trainer: Any) -> list[list[float]]:
    """The figures of LOGGED, for each update."""
    trainer.train()
    return [[entry[key] for key in LOGGED] for entry in trainer.state.log_history if "loss" in entry]


def engine_row(pair: Pair) -> dict[str, Any]:
    """The pair as engine_rounds reads it."""
    prompt = pair["prompt_ids"]
    chosen = prompt + pair["chosen_ids"]
    return {
        "ids": chosen + prompt + pair["rejected_ids"],
        "second_start": len(chosen),
        "graded_from": len(prompt),
    }
