# Scores models on benchmarks, with intervals, and tests whether they differ.
#   drover run THIS_FILE                  the first 200 rows of each task
#   drover run THIS_FILE --preset full    all of them
# Paths are relative to this file. docs/evaluation.md describes tasks, and docs/config.md every key.

experiment:
  base_model: openai-community/gpt2   # a folder or a hub id
  # output_dir: runs/my-run           # default: runs/<this file's name>

evaluation:
  targets:
    - base
    # - runs/tuned/adapters/chat      # an adapter folder
    # - distilbert/distilgpt2         # a whole model
  precisions: [fp32]                  # also bf16, fp16, int16, int8, int4
  limit: 200
  tasks:                              # drover eval --list shows the shipped ones
    - arc_easy
    - piqa
    # - {task: mmlu, num_fewshot: 5}                # a task may override the keys above
    # - {task: boolq, dataset: boolq.jsonl}         # a local copy of the data
    # - {include: tasks/quiz.yaml}                  # a task file of lm-evaluation-harness
    # - {task: tickets, output_type: classify, dataset: {path: test.csv, text: "{text}", label: category}}

presets:
  full:
    evaluation: {limit: null}
