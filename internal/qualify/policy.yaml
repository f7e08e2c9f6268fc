# What storage must show to be accepted. These are the defaults: a policy of
# your own needs only the lines that differ.
#
# Every section also takes `required: false` (test it, but accept either way)
# and `skip: true`.
version: 1
size: 4GiB # the working set of each rank; make it outgrow the storage's cache

baseline:
  for: 10s
  # What each node must get while all of them stream. Left out, they follow
  # NVIDIA's "good" tier for an H100 SuperPOD, which asks less of each as nodes are added.
  # read: 4GB/s
  # write: 2GB/s

qos: # while checkpoints are written
  for: 21s
  reserved: 70% # of what reads had alone; or a rate for each reading node, such as 500MB/s
  read_p99: 100ms
  open_p99: 100ms
  pause: 500ms

gpu: # emulated training: quiet, then with checkpoints and busy neighbours
  for: 15s
  gpus: 8 # on each node
  preset: resnet50-h100
  checkpoint: llama3-8b
  retained: 90%
  utilisation: 85%

soak:
  for: 1m # a short form; use 24h to accept a cluster
  timeout: 30s

failover:
  gap: 1s
  paths: 2
  for: 10s # how long the path stays down
  # Shell commands, which rank 0 runs:
  # down: sudo ip link set ib1 down
  # up: sudo ip link set ib1 up
  # Or have gpufeed ask you to pull a cable:
  # operator: true

gds:
  skip: true # set `required: true` where reads and writes must go direct

monitoring:
  agent: http://127.0.0.1:9477 # as each node reaches its own
  # prometheus: http://prometheus:9090
  # token_file: /path/to/bearer-token

# Gauges on the storage's side, as in a bench scenario:
# telemetry:
#   - {name: controller CPU, prometheus: "http://prometheus:9090", query: max(array_cpu_ratio), limit: 100%}
