# A search for the learning rate and rank of banking77.yaml, on part of its data, which goes beside this file as it does there.
experiment:
  name: banking77_search
  base_model: sentence-transformers/all-MiniLM-L6-v2

progressive_stages:
  - name: intents
    task: classify
    dataset: {path: train.csv, text: "{text}", label: category, holdout: 0.03, sample: 4320}
    adapter_config: {lora_alpha: 32, target_modules: all-linear}
    training: {batch_size: 16, micro_batch_size: 16, max_length: 128}

search:
  trials: 27
  space:
    progressive_stages.0.training.learning_rate: {log_uniform: [1e-4, 3e-2]}
    progressive_stages.0.adapter_config.r: [4, 8, 16]
  halving: {factor: 3}
