# What can this storage do with nothing else going on, and by which path?
version: 1
name: baseline
size: 4GiB
for: 5s
phases:
  # With no `workers` above, 100% is as many as this host needs.
  - name: sequential-write
    roles:
      - {role: io, name: write, workers: 100%, block: 1MiB, writes: 100%}
  - name: sequential-read
    roles:
      - {role: io, name: read, workers: 100%, block: 1MiB}
  - name: random-read
    roles:
      - {role: io, name: read, workers: 100%, block: 4KiB, access: random}

  # The same reads by each data path. A path that does not work here is skipped.
  - name: path-posix
    roles:
      - &path {role: io, name: read, workers: 8, block: 1MiB, cache: cold, engine: pread, direct: false}
  - name: path-mmap
    optional: true
    roles:
      - {<<: *path, engine: mmap}
  - name: path-direct
    optional: true
    roles:
      - {<<: *path, direct: true}
  - name: path-staged
    optional: true
    roles:
      - {<<: *path, engine: staged, direct: true}
  - name: path-cufile
    optional: true
    roles:
      - {<<: *path, engine: cufile, direct: true}
