name: failover
# One request at a time for each worker, so that a request stuck on the dead path
# is a gap even while others complete. The pace sets how finely a gap is timed.
roles:
  - {role: io, name: read, workers: 4, depth: 1, block: 16KiB, size: 32MiB, access: random, cache: cold, rate: 400/s, verify: true}
  - {role: io, name: write, workers: 2, depth: 1, block: 16KiB, size: 8MiB, writes: 100%, fsync_every: 1, rate: 40/s, verify: true}
