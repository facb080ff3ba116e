# configs/banking77.yaml with every weight tuned; that file says where to get the data.
# docs/full-fine-tuning.md has the results.
experiment:
  name: banking77_full
  base_model: sentence-transformers/all-MiniLM-L6-v2

progressive_stages:
  - name: intents
    task: classify
    finetuning_type: full
    dataset: {path: train.csv, text: "{text}", label: category}
    eval_dataset: {path: test.csv}
    training: {learning_rate: 2.0e-4, warmup_ratio: 0.06, num_epochs: 3, batch_size: 32, micro_batch_size: 32, max_length: 128}
