# Fine-tunes a model with LoRA in two stages: short solutions first, then long ones.
#   drover run THIS_FILE --dry-run        shows an example with its graded tokens, and the run's size
#   drover run THIS_FILE --preset quick   tries the whole pipeline on a few rows
# Paths are relative to this file. docs/config.md lists every key.

experiment:
  base_model: HuggingFaceTB/SmolLM2-135M-Instruct   # a folder or a hub id
  # output_dir: runs/my-run                         # default: runs/<this file's name>
  seed: 42
  precision: fp32                                   # of the frozen base; int16 and int8 train faster

progressive_stages:
  - name: short
    dataset: &train
      # JSON Lines, JSON, CSV, TSV, Parquet or text. Rows with `text`, `prompt` and `completion`,
      # `messages`, or Alpaca's or ShareGPT's columns need no templates.
      path: hf://datasets/openai/gsm8k/main/train-00000-of-00001.parquet
      prompt: "{question}"                          # not graded
      completion: "{answer}"                        # graded
      chat: true                                    # as turns in the model's chat template
      sort_by: lines(answer)
      limit: 300
    eval_dataset:
      path: hf://datasets/openai/gsm8k/main/test-00000-of-00001.parquet
      prompt: "{question}"
      completion: "{answer}"
      chat: true
      limit: 50
      # answer_pattern: '#### (-?[0-9.,]+)'         # also generate replies and compare this part
    adapter_config:
      r: 8
      lora_alpha: 16
      target_modules: [q_proj, v_proj]              # as in PEFT; or all-linear
    training: &training
      learning_rate: 2e-4
      num_epochs: 1                                 # or max_steps
      batch_size: 8
      max_length: 512

  - name: long
    mode: stack                                     # a new adapter over the frozen first; or continue
    dataset:
      <<: *train
      offset: 5000
    training: *training

presets:
  quick:
    progressive_stages.*.training.max_steps: 2
    progressive_stages.short.eval_dataset.limit: 4

# One variant for each combination, ranked in the summary:
# grid:
#   progressive_stages.0.adapter_config.r: [4, 16]

# Or random trials, of which the worse are stopped early:
# search:
#   trials: 9
#   space: {progressive_stages.*.training.learning_rate: {log_uniform: [1e-5, 1e-2]}}
#   halving: {factor: 3}
