# Tunes every weight of GPT-2 on MNLI, then scores it on both validation sets. Three new tokens mark the pair's
# start, middle and end, and the head reads the last. docs/full-fine-tuning.md gives what it reaches.
experiment:
  base_model: openai-community/gpt2

progressive_stages:
  - name: mnli
    task: mnli
    finetuning_type: full
    add_tokens: ["<start>", "<sep>", "<classify>"]
    template: "<start>{premise}<sep>{hypothesis}<classify>"
    dataset:
      path: hf://datasets/nyu-mll/glue/mnli/train-00000-of-00001.parquet
      limit: 4000 # of 392,702
    training:
      learning_rate: 1.0e-4
      warmup_ratio: 0.06
      weight_decay: 0.01
      batch_size: 16
      micro_batch_size: 16

mnli_validation:
  splits:
    matched: hf://datasets/nyu-mll/glue/mnli/validation_matched-00000-of-00001.parquet
    mismatched: hf://datasets/nyu-mll/glue/mnli/validation_mismatched-00000-of-00001.parquet
  targets: [mnli]
  limit: 2000
