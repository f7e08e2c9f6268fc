name: qos
workers: 10
phases:
  - name: alone
    roles:
      - &readers {role: dataset, workers: 70%, hosts: 70%, block: 64KiB, depth: 4, cache: cold}
  - name: with-checkpoints
    roles:
      - *readers
      - {role: checkpoint, workers: 30%, hosts: 30%, block: 1MiB, size: 50%, duty: 40%}
      - {role: metadata, name: open, operations: [open], workers: 8, files: 128, rate: 40/s}
