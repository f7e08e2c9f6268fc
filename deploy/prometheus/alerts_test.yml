rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: small causes add up to a data wait, which names the largest and the neighbour, and clears
    interval: 1m
    input_series:
      - {series: 'gpufeed_job_observed_seconds_total{instance="n1",workload="slurm-1"}', values: 0+60x60}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="slurm-1",cause="storage-read"}', values: 0+2.4x30 72x30}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="slurm-1",cause="network"}', values: 0+1.2x30 36x30}
      - {series: 'gpufeed_job_observed_seconds_total{instance="n1",workload="slurm-2"}', values: 0+60x60}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="slurm-2",cause="network"}', values: 0+1x60}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="slurm-2",cause="checkpoint"}', values: 0+30x60}
      - {series: 'gpufeed_job_written_bytes_total{instance="n1",workload="slurm-2"}', values: 0+120000000000x60}
    alert_rule_test:
      - {alertname: GPUDataWait, eval_time: 5m}
      - alertname: GPUDataWait
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, workload: slurm-1, cause: storage-read}
            exp_annotations:
              summary: slurm-1 loses 6% of its time on n1, mostly to storage-read.
              neighbour: slurm-2 writes 2GB/s on the same node.
              runbook: docs/runbook.md#gpudatawait
      - {alertname: GPUDataWait, eval_time: 40m}

  - name: a restart of the agent is no stall
    interval: 1m
    input_series:
      - {series: 'gpufeed_job_observed_seconds_total{instance="n1",workload="a"}', values: 90000+60x10 0+60x20}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="a",cause="network"}', values: 5000x10 0x20}
    promql_expr_test:
      - {expr: 'workload_cause:gpufeed_job_lost:ratio_rate5m > 0', eval_time: 13m}

  - name: checkpoints stall a job for as long as it runs
    interval: 1m
    input_series:
      - {series: 'gpufeed_job_observed_seconds_total{instance="n1",workload="a"}', values: 0+60x30}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="a",cause="checkpoint"}', values: 0+6x30}
      - {series: 'gpufeed_job_ranks{instance="n1",workload="a"}', values: 8x30}
      - {series: 'gpufeed_job_observed_seconds_total{instance="n1",workload="b"}', values: 0+60x30}
      - {series: 'gpufeed_job_lost_seconds_total{instance="n1",workload="b",cause="checkpoint"}', values: 0+1x30}
      - {series: 'gpufeed_job_ranks{instance="n1",workload="b"}', values: 8x30}
    alert_rule_test:
      - alertname: GPUCheckpointStalls
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, workload: a}
            exp_annotations:
              summary: a loses 10% of its time to checkpoints on n1.
              runbook: docs/runbook.md#gpucheckpointstalls
      - {alertname: GPUCheckpointStalls, eval_time: 40m}

  - name: iowait matters only where GPUs that are in use sit idle, spinning or not
    interval: 1m
    input_series:
      - {series: 'gpufeed_node_iowait_seconds_total{instance="spinning"}', values: 0+20x30}
      - {series: 'gpufeed_gpu_utilization_ratio{instance="spinning",gpu="0"}', values: 1x30}
      - {series: 'gpufeed_gpu_sm_active_seconds_total{instance="spinning",gpu="0"}', values: 0+3x30}
      - {series: 'gpufeed_gpu_job_info{instance="spinning",gpu="0",workload="a"}', values: 1x30}
      - {series: 'gpufeed_node_iowait_seconds_total{instance="busy"}', values: 0+20x30}
      - {series: 'gpufeed_gpu_utilization_ratio{instance="busy",gpu="0"}', values: 0.9x30}
      - {series: 'gpufeed_gpu_job_info{instance="busy",gpu="0",workload="b"}', values: 1x30}
      - {series: 'gpufeed_node_iowait_seconds_total{instance="vacant"}', values: 0+20x30}
      - {series: 'gpufeed_gpu_utilization_ratio{instance="vacant",gpu="0"}', values: 0x30}
    alert_rule_test:
      - alertname: GPUIdleWithIOWait
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: spinning}
            exp_annotations:
              summary: GPUs in use on spinning are only 5% active while the node waits for I/O.
              runbook: docs/runbook.md#gpuidlewithiowait

  - name: a mount hangs and recovers
    interval: 1m
    input_series:
      - {series: 'gpufeed_mount_unanswered_seconds{instance="n1",mount="/data"}', values: 0 0+60x4 0x5}
    alert_rule_test:
      - alertname: GPUMountHung
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, mount: /data}
            exp_annotations:
              summary: /data on n1 has not answered for 3m 0s.
              runbook: docs/runbook.md#gpumounthung
      - {alertname: GPUMountHung, eval_time: 8m}

  - name: a drain that stands still is stuck, and a slow one is not
    interval: 1m
    input_series:
      - {series: 'gpufeed_checkpoint_undrained_age_seconds{instance="n1",user="u1",spool="stuck"}', values: 0+60x30}
      - {series: 'gpufeed_checkpoint_undrained_bytes{instance="n1",user="u1",spool="stuck"}', values: 1000x30}
      - {series: 'gpufeed_checkpoint_undrained_age_seconds{instance="n1",user="u1",spool="slow"}', values: 0+60x30}
      - {series: 'gpufeed_checkpoint_undrained_bytes{instance="n1",user="u1",spool="slow"}', values: 1000-10x30}
    alert_rule_test:
      - alertname: GPUCheckpointDrainStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, user: u1, spool: stuck}
            exp_annotations:
              summary: A checkpoint of u1 on n1 is still not written after 15m 0s.
              runbook: docs/runbook.md#gpucheckpointdrainstuck

  - name: cuFile falls back
    interval: 1m
    input_series:
      - {series: 'gpufeed_job_cufile_fallback{instance="n1",workload="a"}', values: 1x10}
    alert_rule_test:
      - alertname: GPUDirectStorageFallback
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, workload: a}
            exp_annotations:
              summary: a on n1 uses cuFile in compatibility mode, not GPUDirect Storage.
              runbook: docs/runbook.md#gpudirectstoragefallback

  - name: a stale NVML matters unless dcgm-exporter stands in
    interval: 1m
    input_series:
      - {series: 'gpufeed_collector_stale{instance="n1",collector="nvml"}', values: 1x30}
      - {series: 'gpufeed_collector_stale{instance="n2",collector="nvml"}', values: 1x30}
      - {series: 'gpufeed_collector_stale{instance="n2",collector="dcgm"}', values: 0x30}
    alert_rule_test:
      - alertname: GpufeedCollectorStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, collector: nvml}
            exp_annotations:
              summary: The nvml collector on n1 is stale, so the alerts that need it are blind.
              runbook: docs/runbook.md#gpufeedcollectorstale
