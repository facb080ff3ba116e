# A whole pipeline: sums, then worked products with replay, then practice on the model's own right replies,
# then DPO on right replies against wrong ones. Every stage is scored on both skills and on a general
# benchmark. docs/practice.md gives what it reaches.
experiment:
  base_model: HuggingFaceTB/SmolLM2-135M

progressive_stages:
  - name: sums
    dataset: &rows {path: samples/sums_train.csv, prompt: "{question} =", completion: " {working}"}
    adapter_config: {r: 16, lora_alpha: 32, target_modules: all-linear}
    training: &training {learning_rate: 1.0e-3, warmup_ratio: 0.1, batch_size: 8, max_length: 64}

  - name: products
    mode: continue
    replay: 0.25
    dataset: {<<: *rows, path: samples/products_train.csv}
    training: {<<: *training, num_epochs: 2}

  - name: practice
    mode: continue
    replay: 0.1
    dataset: &prompts {<<: *rows, path: samples/products_practice.csv, sample: 128, seed: 1}
    sampling: &sampling
      replies: 4
      temperature: 0.8
      max_new_tokens: 40
      answer_pattern: '= (\d+)$'
      distinct: true
    training: {<<: *training, learning_rate: 2.0e-4}

  - name: prefer
    task: dpo
    mode: continue
    dataset: {<<: *prompts, seed: 2}
    sampling: {<<: *sampling, temperature: 1.0}
    training: {<<: *training, learning_rate: 2.0e-5}

evaluation:
  targets: [base, sums, products, practice, prefer]
  tasks:
    - &exam
      task: times
      dataset: samples/products_test.csv
      output_type: generate_until
      doc_to_text: "{{question}} ="
      doc_to_target: "{{answer}}"
      generation_kwargs: {until: ["\n"], max_gen_toks: 40}
      filter_list:
        - name: last_number
          filter: [{function: regex, regex_pattern: '(\d+)', group_select: -1}, {function: take_first}]
    - {<<: *exam, task: plus, dataset: samples/sums_test.csv}
    - {task: arc_easy, limit: 100}
