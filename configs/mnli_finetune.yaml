# Fine-tunes GPT-2 on MNLI, then scores it and the plain base on both validation sets.
# docs/stages.md gives what it reaches.
experiment:
  base_model: openai-community/gpt2

progressive_stages:
  - name: mnli
    task: mnli
    dataset:
      path: hf://datasets/nyu-mll/glue/mnli/train-00000-of-00001.parquet
      limit: 4000 # of 392,702
    adapter_config: {r: 8, lora_alpha: 16, target_modules: [c_attn, c_proj]}
    training:
      learning_rate: 1.0e-3
      warmup_ratio: 0.06
      batch_size: 8

mnli_validation:
  splits:
    matched: hf://datasets/nyu-mll/glue/mnli/validation_matched-00000-of-00001.parquet
    mismatched: hf://datasets/nyu-mll/glue/mnli/validation_mismatched-00000-of-00001.parquet
  targets: [base, mnli]
  limit: 2000
