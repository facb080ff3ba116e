# Forgetting, and its cure. Two stages answer the same question with different words: the first learns five of
# Banking77's intents, and the second the next five. The grid runs the second with and without replay.
# Put train.csv beside this file, from banking_data/ in github.com/PolyAI-LDN/task-specific-datasets (Casanueva et al.
# 2020, CC BY 4.0); its rows are grouped by intent. docs/mixing.md has the results.
experiment:
  base_model: distilbert/distilgpt2

x-rows: &rows
  path: train.csv
  prompt: "{text}\nIntent:"
  completion: " {category}"
  holdout: 100
  sample: 320
x-scoring: &scoring {exact_match: true, max_new_tokens: 12}
x-training: &training {learning_rate: 2.0e-3, num_epochs: 2}

progressive_stages:
  - name: first
    dataset: {<<: *rows, limit: 737}
    eval_dataset: *scoring
    adapter_config: {target_modules: all-linear}
    training: *training
  - name: second
    mode: continue
    dataset: {<<: *rows, offset: 737, limit: 620}
    eval_dataset: *scoring
    training: *training

grid:
  progressive_stages.1.replay: [0, 0.1, 0.3]
