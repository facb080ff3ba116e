# Scores models on MNLI, with intervals, and tests whether they differ.
#   drover run THIS_FILE                  the first 500 rows of each split
#   drover run THIS_FILE --preset full    all of them
# Paths are relative to this file. docs/config.md lists every key.

experiment:
  base_model: openai-community/gpt2   # a folder or a hub id
  # output_dir: runs/my-run           # default: runs/<this file's name>

mnli_validation:
  splits:                             # also GLUE's TSV, MultiNLI's .jsonl and .txt, or CSV
    matched: hf://datasets/nyu-mll/glue/mnli/validation_matched-00000-of-00001.parquet
    mismatched: hf://datasets/nyu-mll/glue/mnli/validation_mismatched-00000-of-00001.parquet
  targets:
    - base
    # - runs/tuned/adapters/nli       # an adapter folder
    # - facebook/bart-large-mnli      # a whole model
  scoring: auto                       # by a target's head if it has one, else by prompt
  precisions: [fp32]                  # also bf16, fp16, int16, int8, int4
  max_length: 512
  limit: 500
  shard_rows: 256                     # rows in one job; changes no result

presets:
  full:
    mnli_validation: {limit: null}
