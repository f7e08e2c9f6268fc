# Can batch evaluation keep its pace while checkpoints are written?
version: 1
name: evaluate
size: 1GiB
for: 15s
phases:
  - name: alone
    roles:
      # Each read is timed from when it was due, so falling behind shows as latency.
      - &evaluation {role: dataset, workers: 8, whole_files: true, file_size: 128KiB, rate: 1000/s, p99: 100ms}
  - name: with-checkpoints
    roles:
      - *evaluation
      - {role: checkpoint, workers: 4, size: 100%, duty: 40%}
