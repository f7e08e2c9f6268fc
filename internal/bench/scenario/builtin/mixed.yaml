# Do dataset reads hold up while checkpoints are written?
version: 1
name: mixed
size: 4GiB
workers: 10
phases:
  - name: alone
    for: 12s
    roles:
      # Under a launcher the roles go to different hosts, or to different ranks of one host.
      - &readers {role: dataset, workers: 70%, hosts: 70%, block: 64KiB, depth: 4}

  - name: with-checkpoints
    for: 21s
    roles:
      - *readers
      # The writers start together, write for 40% of each period, then fsync.
      - &writers {role: checkpoint, workers: 30%, hosts: 30%, block: 1MiB, size: 50%, duty: 40%}

  - name: all-roles
    for: 21s
    roles:
      - *readers
      - *writers
      - {role: metadata, workers: 2, think: 1ms}
      - {role: kv-cache, workers: 2, size: 10%, block: 2MiB, writes: 25%, rate: 40/s, p99: 200ms}
