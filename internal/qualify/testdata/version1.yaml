version: 1
size: 200GiB                        # for each rank: beyond the storage's cache
baseline: {read: 8GB/s, write: 4GB/s}
qos: {reserved: 2GB/s, read_p99: 20ms}
gpu: {preset: unet3d-h100, checkpoint: llama3-70b}
soak: {for: 24h}
failover:
  down: sudo ip link set ib1 down
  up: sudo ip link set ib1 up
gds: {required: true}
monitoring: {prometheus: "http://prometheus:9090"}
