# The question of precision_sweep.yaml, asked of PyTorch on every worker. Each worker needs --allow-commands,
# and a python3 with torch, transformers and peft.
precision_sweep:
  workloads: [command]
  placement: every_worker
  absent_timeout_s: 600
  command:
    argv: [python3, pytorch_sweep.py, "{workload}", --model, "{model}", --rows, orders_train.jsonl]
    parameters:
      model: [HuggingFaceTB/SmolLM2-135M-Instruct]
      workload: [generate, lora_step]
    files: [pytorch_sweep.py, samples/orders_train.jsonl]
    metrics: {fp32_s: lower, as_stored_s: lower}
    exclusive: true
