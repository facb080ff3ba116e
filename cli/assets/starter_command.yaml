# Times a program for each combination of its parameters, and collects the JSON object that it prints.
#   drover run THIS_FILE --allow-commands
# Paths are relative to this file. docs/config.md lists every key.

precision_sweep:
  workloads: [command]
  placement: any                      # on a cluster, also each_cpu_model or every_worker
  absent_timeout_s: 600               # with those, a worker that stays away is given up
  command:
    argv: [python3, -c, 'import json; print(json.dumps(dict(cells={size} ** 2)))']
    parameters:
      size: [128, 256]
    warmup: 1
    repeats: 5
    exclusive: true                   # it has the machine to itself, as timing needs
    timeout_s: 3600
    # files: [bench.py, data]         # files and folders, copied to the job's folder
    # env: {OMP_NUM_THREADS: "{threads}"}
    # outputs: ["*.png"]              # brought back under commands/
    # metrics: {cells: higher}        # which way is better
    # baseline: {size: 128}           # the other values take turns with it, and are compared with it
