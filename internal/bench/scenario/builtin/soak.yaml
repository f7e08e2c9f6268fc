# Does this storage stay right, reachable and steady for a day?
version: 1
name: soak
size: 4GiB
workers: 10
for: 24h
soak:
  timeout: 30s # a longer wait is a fault
roles:
  - {role: dataset, workers: 70%, hosts: 70%, block: 64KiB, depth: 4, verify: true}
  # Each checkpoint is read back before the next replaces it.
  - {role: checkpoint, workers: 30%, hosts: 30%, block: 1MiB, size: 25%, verify: true}
  - {role: metadata, workers: 2, think: 5ms}
  - {role: kv-cache, workers: 2, size: 10%, block: 2MiB, writes: 25%, rate: 10/s, verify: true}
