# Times each precision, measures its quality against fp32, and recommends one.
#   drover run THIS_FILE
# Lists are crossed. Paths are relative to this file. docs/config.md lists every key.

experiment:
  base_model: distilbert/distilgpt2   # a folder or a hub id
  # output_dir: runs/my-run           # default: runs/<this file's name>

precision_sweep:
  workloads: [generate, lora_step]    # also classify, perplexity, seq2seq, resnet18
  precisions: [fp32, bf16, fp16, int8]  # also int16, int4, pure_bf16, pure_fp16, as_stored
  backends: [native]                  # also blas
  # threads: [1, 2]                   # default: all of the worker's
  batch_size: [1]
  sequence_length: [64]
  new_tokens: 32
  repeats: 5
  placement: any                      # on a cluster, also each_cpu_model or every_worker
  absent_timeout_s: 600               # with those, a worker that stays away is given up
  quality:                            # what a precision must keep to be recommended
    max_kl: 0.01
  # Your own rows in place of the built-in input:
  # dataset: {path: chats.jsonl, prompt: "{question}", completion: "{answer}", chat: true}
