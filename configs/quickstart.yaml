# A sweep, two stages and a validation on distilgpt2. The data is a toy, model-labelled sample: see samples/README.md.
experiment:
  base_model: distilbert/distilgpt2

# Which number format should this machine reply in, and train in?
precision_sweep:
  workloads: [generate, lora_step]
  precisions: [fp32, bf16, int16, int8]
  new_tokens: 16

# Each stage trains a new adapter on top of those before it.
progressive_stages:
  - name: orders
    dataset: &orders
      path: samples/orders_train.jsonl
      prompt: "Message: {message}\nOrder:"
      completion: " {order}"
    eval_dataset:
      <<: *orders
      path: samples/orders_test.jsonl
      exact_match: true
      max_new_tokens: 20
    adapter_config: &adapter {r: 8, lora_alpha: 16, target_modules: [c_attn, c_proj]}
    training: {learning_rate: 3e-3, batch_size: 4}

  - name: nli
    task: mnli
    dataset: {path: samples/nli_train.jsonl}
    adapter_config: *adapter
    training: {learning_rate: 2e-3, warmup_ratio: 0.1}

# The base answers by prompt, and the tuned model by its head.
mnli_validation:
  splits: {sample: samples/nli_test.jsonl}
  targets: [base, nli]
  shard_rows: 64
