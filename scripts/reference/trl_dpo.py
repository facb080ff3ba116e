"""One DPO run, as TRL's trainer makes it and as a config of Drover's, from the same start."""

import tempfile
from pathlib import Path
from typing import Any

# Drover's name for each figure that TRL logs.
FIGURES = {
    "loss": "loss",
    "reward_chosen": "rewards/chosen",
    "reward_rejected": "rewards/rejected",
    "reward_margin": "rewards/margins",
    "reward_accuracy": "rewards/accuracies",
}


def train(
    model: str, start: Path | None, pairs: list[Any], held_out: list[Any], training: dict[str, Any]
) -> dict[str, Any]:
    """Each update's figures, and the held-out pairs' at the end. Without `start`, every weight trains.

    `training` has Drover's keys. The pairs are taken in order.
    """
    import datasets
    import peft
    import torch
    import transformers
    import trl

    class InOrder(trl.DPOTrainer):  # type: ignore[misc]
        def _get_train_sampler(self, *_: Any) -> Any:
            return torch.utils.data.SequentialSampler(self.train_dataset)

    def load() -> Any:
        base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        return peft.PeftModel.from_pretrained(base, start, is_trainable=True) if start else base

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    with tempfile.TemporaryDirectory() as scratch:
        arguments = trl.DPOConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            per_device_train_batch_size=training["batch_size"],
            per_device_eval_batch_size=1,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **{key: training[key] for key in ("max_steps", "max_length", "learning_rate", "beta")},
        )
        trainer = InOrder(
            load(),
            ref_model=None if start else load(),
            args=arguments,
            train_dataset=datasets.Dataset.from_list(pairs),
            eval_dataset=datasets.Dataset.from_list(held_out),
            processing_class=tokenizer,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        updates = [line for line in trainer.state.log_history if "loss" in line]
        trainer.evaluate()
    last = trainer.state.log_history[-1]
    return {
        "updates": [{ours: line[theirs] for ours, theirs in FIGURES.items()} for line in updates],
        "held_out": {ours: last[f"eval_{theirs}"] for ours, theirs in FIGURES.items()},
    }
