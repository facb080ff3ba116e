# Intent classification: all-MiniLM-L6-v2 with LoRA on the 77 classes of Banking77 (Casanueva et al. 2020, CC BY 4.0).
# Put train.csv and test.csv beside this file, from banking_data/ in github.com/PolyAI-LDN/task-specific-datasets,
# or name them with --set progressive_stages.0.dataset.path=FILE and eval_dataset.path. docs/classifiers.md has the results.
experiment:
  name: banking77
  base_model: sentence-transformers/all-MiniLM-L6-v2

progressive_stages:
  - name: intents
    task: classify
    dataset: {path: train.csv, text: "{text}", label: category}
    eval_dataset: {path: test.csv}
    adapter_config: {r: 16, lora_alpha: 32, target_modules: all-linear}
    training: {learning_rate: 2.0e-3, warmup_ratio: 0.06, num_epochs: 3, batch_size: 32, micro_batch_size: 32, max_length: 128}
