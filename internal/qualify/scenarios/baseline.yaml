name: baseline
phases:
  - name: sequential-write
    roles: [{role: io, name: write, workers: 100%, block: 1MiB, writes: 100%}]
  - name: sequential-read
    roles: [{role: io, name: read, workers: 100%, block: 1MiB, cache: cold}]
