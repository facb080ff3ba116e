# Chain-of-thought fine-tuning on GSM8K, as a curriculum. Sorted by the lines of the worked answer, each
# file falls into thirds of rising difficulty. Each stage trains a new adapter over the frozen earlier ones,
# and is then scored on all three parts of the test set. docs/stages.md gives what it reaches.
experiment:
  base_model: HuggingFaceTB/SmolLM2-135M-Instruct

progressive_stages:
  - name: basic_cot
    dataset: &train
      path: hf://datasets/openai/gsm8k/main/train-00000-of-00001.parquet
      prompt: "{question}"
      completion: "{answer}"
      chat: true
      sort_by: lines(answer)
      limit: 2491
    eval_dataset: &test
      path: hf://datasets/openai/gsm8k/main/test-00000-of-00001.parquet
      prompt: "{question}"
      completion: "{answer}"
      chat: true
      sort_by: lines(answer)
      limit: 440
      answer_pattern: '#### *(-?[0-9][0-9,]*(?:\.[0-9]+)?)'
      as_numbers: true
      max_new_tokens: 256
    adapter_config: &adapter
      r: 8
      lora_alpha: 16
      target_modules: [q_proj, k_proj, v_proj, o_proj]
    training: &training
      learning_rate: 1.0e-3
      warmup_ratio: 0.06
      batch_size: 8
      micro_batch_size: 2
      max_length: 512
      data_parallel: 4

  - name: intermediate_cot
    dataset: {<<: *train, offset: 2491}
    eval_dataset: {<<: *test, offset: 440}
    adapter_config: *adapter
    training: {<<: *training, learning_rate: 5.0e-4}

  - name: advanced_cot
    dataset: {<<: *train, offset: 4982}
    eval_dataset: {<<: *test, offset: 880}
    adapter_config: *adapter
    training: {<<: *training, learning_rate: 5.0e-4}
