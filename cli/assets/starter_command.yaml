# Runs a program once for each combination of its parameters, and collects the JSON object that it prints.
#   drover run THIS_FILE --allow-commands
# Paths are relative to this file. docs/config.md lists every key.

precision_sweep:
  workloads: [command]
  placement: any                      # on a cluster, also each_cpu_model or every_worker
  command:
    argv: [python3, -c, 'import json; print(json.dumps(dict(cells={size} ** 2)))']
    parameters:
      size: [128, 256]
    # files: [bench.py]               # copied to the job's folder
    exclusive: false                  # true gives it the machine to itself, for timing
    timeout_s: 3600
