# A benchmark to run every night, from the repository that it measures: see docs/history.md and
# deploy/drover-nightly.sh. Put your own program in place of gzip. Each worker needs --allow-commands.
experiment:
  name: nightly                       # history goes by this name

precision_sweep:
  workloads: [command]
  placement: every_worker
  absent_timeout_s: 600
  command:
    argv:
      - sh
      - -c
      - 'echo "{\"bytes\": $(cat samples/*.jsonl | gzip "-$0" | wc -c)}"'
      - "{level}"
    parameters: {level: [1, 9]}
    files: [samples]
    metrics: {bytes: lower}
    warmup: 2
    repeats: 10
    retries: 1
    timeout_s: 600
    exclusive: true
