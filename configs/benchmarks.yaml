# Two models on four benchmarks in two precisions, with a paired test of every difference.
#   drover run configs/benchmarks.yaml --preset quick
# The models and the data come from the hub.

experiment:
  base_model: openai-community/gpt2

evaluation:
  targets: [base, distilbert/distilgpt2]
  precisions: [fp32, int8]
  tasks: [arc_easy, piqa, winogrande, lambada_openai]

presets:
  quick:
    evaluation: {limit: 100}
