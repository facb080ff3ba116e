# The shipped tasks, in the keys of a task file. Each has the name, the data and the prompt of
# lm-evaluation-harness 0.4.13's task, since a score is comparable only under the same prompt.
# An entry with `subjects` stands for one task a subject.

# ---- Science questions and common sense ----

- &arc
  task: arc_easy
  tag: ai2_arc
  dataset_path: allenai/ai2_arc
  dataset_name: ARC-Easy
  training_split: train
  test_split: test
  output_type: multiple_choice
  doc_to_text: "Question: {{ question }}\nAnswer:"
  doc_to_choice: "{{ choices['text'] }}"
  doc_to_target: "{{ choices['label'].index(answerKey | trim) }}"
- {<<: *arc, task: arc_challenge, dataset_name: ARC-Challenge}
- <<: *arc
  task: openbookqa
  tag: null
  dataset_path: allenai/openbookqa
  dataset_name: main
  doc_to_text: question_stem

- task: piqa
  dataset_path: baber/piqa
  <<: &on_validation {training_split: train, validation_split: validation, output_type: multiple_choice}
  doc_to_text: "Question: {{ goal }}\nAnswer:"
  doc_to_choice: "{{ [sol1, sol2] }}"
  doc_to_target: label

# The choices are the sentence up to its blank, filled each way. What is scored is the rest of it.
- task: winogrande
  dataset_path: allenai/winogrande
  dataset_name: winogrande_xl
  <<: *on_validation
  doc_to_text: "{{ answer | int - 1 }}"
  doc_to_choice: "{% set start = sentence.split('_')[0] %}{{ [start ~ option1, start ~ option2] }}"
  doc_to_target: "{{ sentence.split('_')[1:] | join('_') | trim }}"
  metric_list: &accuracy [{metric: acc}]

- task: boolq
  dataset_path: aps/super_glue
  dataset_name: boolq
  <<: *on_validation
  doc_to_text: "{{ passage }}\nQuestion: {{ question }}?\nAnswer:"
  doc_to_choice: &no_yes ["no", "yes"]
  doc_to_target: label
  metric_list: *accuracy

# ---- MMLU ----

- &mmlu
  task: mmlu_{name}
  tag: mmlu_stem_tasks
  subjects: [abstract_algebra, anatomy, astronomy, college_biology, college_chemistry, college_computer_science,
    college_mathematics, college_physics, computer_security, conceptual_physics,
    electrical_engineering, elementary_mathematics, high_school_biology, high_school_chemistry,
    high_school_computer_science, high_school_mathematics, high_school_physics, high_school_statistics,
    machine_learning]
  dataset_path: cais/mmlu
  dataset_name: "{name}"
  test_split: test
  fewshot_split: dev
  fewshot_config: {sampler: first_n}
  output_type: multiple_choice
  description: "The following are multiple choice questions (with answers) about {words}.\n\n"
  doc_to_text: "{{ question | trim }}\n{% for i in range(4) %}{{ 'ABCD'[i] }}. {{ choices[i] }}\n{% endfor %}Answer:"
  doc_to_choice: [A, B, C, D]
  doc_to_target: answer
  metric_list: *accuracy
- <<: *mmlu
  tag: mmlu_other_tasks
  subjects: [business_ethics, clinical_knowledge, college_medicine, global_facts, human_aging, management,
    marketing, medical_genetics, miscellaneous, nutrition, professional_accounting,
    professional_medicine, virology]
- <<: *mmlu
  tag: mmlu_social_sciences_tasks
  subjects: [econometrics, high_school_geography, high_school_government_and_politics,
    high_school_macroeconomics, high_school_microeconomics, high_school_psychology, human_sexuality,
    professional_psychology, public_relations, security_studies, sociology, us_foreign_policy]
- <<: *mmlu
  tag: mmlu_humanities_tasks
  subjects: [formal_logic, high_school_european_history, high_school_us_history, high_school_world_history,
    international_law, jurisprudence, logical_fallacies, moral_disputes, moral_scenarios, philosophy,
    prehistory, professional_law, world_religions]
- group: mmlu_{name}
  subjects: [stem, other, social_sciences, humanities]
  task: mmlu_{name}_tasks
  aggregate_metric_list: *accuracy
- group: mmlu
  task: [mmlu_stem, mmlu_other, mmlu_social_sciences, mmlu_humanities]
  aggregate_metric_list: *accuracy

# ---- Language modelling ----

- &lambada
  task: lambada_openai
  tag: lambada
  dataset_path: EleutherAI/lambada_openai
  dataset_name: default
  test_split: test
  output_type: loglikelihood
  doc_to_text: "{{ ' '.join(text.split(' ')[:-1]) }}"
  doc_to_target: " {{ text.split(' ') | last }}"
- {<<: *lambada, task: lambada_standard, dataset_path: cimec/lambada, dataset_name: null, validation_split: validation}

# The model reads a page with WikiText's spaces round punctuation taken out. Words and bytes are those of the
# page as published, so that perplexities compare with those of models that read it as it is.
- task: wikitext
  dataset_path: EleutherAI/wikitext_document_level
  dataset_name: wikitext-2-raw-v1
  test_split: test
  output_type: loglikelihood_rolling
  wikitext_pages: true
  doc_to_count: page
  doc_to_target: >-
    {{ page.replace("s '", "s'")
     | regex_replace("/' [0-9]/", "/'[0-9]/")
     | replace(" @-@ ", "-") | replace(" @,@ ", ",") | replace(" @.@ ", ".")
     | replace(" : ", ": ") | replace(" ; ", "; ") | replace(" . ", ". ")
     | replace(" ! ", "! ") | replace(" ? ", "? ") | replace(" , ", ", ")
     | regex_replace("\\(\\s*([^)]*?)\\s*\\)", "(\\1)")
     | regex_replace("\\[\\s*([^\\]]*?)\\s*\\]", "[\\1]")
     | regex_replace("\\{\\s*([^}]*?)\\s*\\}", "{\\1}")
     | regex_replace('"\\s*([^"]*?)\\s*"', '"\\1"')
     | regex_replace("'\\s*([^']*?)\\s*'", "'\\1'")
     | replace("= = = =", "====") | replace("= = =", "===") | replace("= =", "==")
     | replace(" ° ", "°") | replace(" \n", "\n") | replace("\n ", "\n")
     | replace(" N ", " 1 ") | replace(" 's", "'s") }}

# ---- Arithmetic ----

- task: gsm8k
  dataset_path: openai/gsm8k
  dataset_name: main
  test_split: test
  fewshot_split: train
  num_fewshot: 5
  output_type: generate_until
  doc_to_text: "Question: {{ question }}\nAnswer:"
  doc_to_target: answer
  generation_kwargs: {until: ["Question:", </s>, <|im_end|>]}
  filter_list:
    - name: strict-match        # the number after ####
      filter: [{function: regex, regex_pattern: '#### (-?[0-9.,]+)'}, {function: take_first}]
    - name: flexible-extract    # the reply's last number
      filter:
        - {function: regex, regex_pattern: '(-?[$0-9.,]{2,})|(-?[0-9]+)', group_select: -1}
        - {function: take_first}
  metric_list:
    - {metric: exact_match, ignore_case: true, regexes_to_ignore: ['[,$]', '(?s).*#### ', '\.$']}

# ---- GLUE. A language model gets the prompt; a classifier gets the texts alone. ----

- &glue
  task: cola
  tag: glue
  dataset_path: nyu-mll/glue
  dataset_name: cola
  <<: *on_validation
  doc_to_text: "{{ sentence }}\nQuestion: Does this sentence make sense?\nAnswer:"
  doc_to_choice: *no_yes
  doc_to_target: label
  classifier: {text: "{sentence}", label: label, label_names: [unacceptable, acceptable]}
  metric_list: [{metric: mcc}]
- <<: *glue
  task: sst2
  dataset_name: sst2
  doc_to_text: "{{ sentence }}\nQuestion: Is this sentence positive or negative?\nAnswer:"
  doc_to_choice: [negative, positive]
  classifier: {text: "{sentence}", label: label, label_names: [negative, positive]}
  metric_list: *accuracy
- <<: *glue
  task: mrpc
  dataset_name: mrpc
  doc_to_text: "Sentence 1: {{ sentence1 }}\nSentence 2: {{ sentence2 }}\n\
    Question: Do both sentences mean the same thing?\nAnswer:"
  classifier:
    <<: &sentences {text: "{sentence1}", text_pair: "{sentence2}", label: label}
    label_names: [not_equivalent, equivalent]
  metric_list: &accuracy_and_f1 [{metric: acc}, {metric: f1}]
- <<: *glue
  task: qqp
  dataset_name: qqp
  doc_to_text: "Question 1: {{ question1 }}\nQuestion 2: {{ question2 }}\n\
    Question: Do both questions ask the same thing?\nAnswer:"
  classifier: {text: "{question1}", text_pair: "{question2}", label: label, label_names: [not_duplicate, duplicate]}
  metric_list: *accuracy_and_f1
- <<: *glue
  task: qnli
  dataset_name: qnli
  doc_to_text: "{{ question }}\n{{ sentence }}\nQuestion: Does this response answer the question?\nAnswer:"
  doc_to_choice: ["yes", "no"]
  classifier: {text: "{question}", text_pair: "{sentence}", label: label, label_names: [entailment, not_entailment]}
  metric_list: *accuracy
- &rte
  <<: *glue
  task: rte
  dataset_name: rte
  doc_to_text: "{{ sentence1 }}\nQuestion: {{ sentence2 }} True or False?\nAnswer:"
  doc_to_choice: ["True", "False"]
  classifier: {<<: *sentences, label_names: [entailment, not_entailment]}
  metric_list: *accuracy
- <<: *rte
  task: wnli
  dataset_name: wnli
  doc_to_choice: ["False", "True"]
  classifier: {<<: *sentences, label_names: [not_entailment, entailment]}

# A local copy may have its labels by name.
- &mnli
  <<: *rte
  task: mnli
  dataset_name: mnli
  validation_split: validation_matched
  doc_to_text: "{% set claim = hypothesis | trim %}{{ premise }}\n\
    Question: {{ claim }}{{ '' if claim.endswith('.') else '.' }} True, False or Neither?\nAnswer:"
  doc_to_choice: ["True", Neither, "False"]
  doc_to_target: "{{ {'entailment': 0, 'neutral': 1, 'contradiction': 2}.get(label, label) }}"
  classifier:
    {text: "{premise}", text_pair: "{hypothesis}", label: label, label_names: [entailment, neutral, contradiction]}
- {<<: *mnli, task: mnli_mismatch, validation_split: validation_mismatched}
