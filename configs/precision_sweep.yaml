# SmolLM2's weights are stored in bf16, and transformers loads them so. Is that faster here than fp32?
# A round is one reply, or three training steps. pytorch_sweep.yaml asks the same of PyTorch.
experiment:
  base_model: HuggingFaceTB/SmolLM2-135M-Instruct

precision_sweep:
  workloads: [generate, lora_step]
  precisions: [fp32, as_stored]
  backends: [native, blas]
  new_tokens: 32
  train_steps: 3
  repeats: 5
  sequence_length: [128]
  # A toy, model-labelled sample: see samples/README.md.
  dataset: {path: samples/orders_train.jsonl, prompt: "{message}", completion: "{order}", chat: true}
