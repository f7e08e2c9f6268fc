name: gpu
train: {}
roles:
  # Another job's checkpoints, and the small traffic of a shared file system.
  - {role: checkpoint, name: neighbour, workers: 30%, hosts: 30%, size: 25%, duty: 20%}
  - {role: metadata, workers: 2, rate: 100/s}
  - {role: kv-cache, workers: 2, size: 10%, rate: 10/s}
workers: 10
