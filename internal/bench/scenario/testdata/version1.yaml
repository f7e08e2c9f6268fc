version: 1
name: nightly
size: 8GiB
workers: 20
for: 30s
phases:
  - name: serving
    warm_up: 5s
    roles:
      - {role: dataset, workers: 70%, whole_files: true, file_size: 1MiB, bandwidth: 200MiB/s, p99: 50ms}
      - {role: checkpoint, workers: 30%, size: 3GiB, every: 10s}
      - {role: metadata, workers: 1, operations: [open, list]}
      - {role: kv-cache, workers: 2, size: 25%, writes: 0}
