# Rules for gpufeed agent. docs/runbook.md has an entry for each alert.
# Test changes with: promtool test rules alerts_test.yml
groups:
  - name: gpufeed
    rules:
      - record: workload_cause:gpufeed_job_lost:ratio_rate5m
        expr: |
          rate(gpufeed_job_lost_seconds_total[5m])
            / ignoring (cause) group_left () (rate(gpufeed_job_observed_seconds_total[5m]) > 0)

      # All waiting for data counts, and the alert carries its largest cause. That is
      # chosen over a longer time, since a change of label would restart the alert.
      - alert: GPUDataWait
        expr: |
          sum without (cause) (workload_cause:gpufeed_job_lost:ratio_rate5m{cause!="checkpoint"})
            * ignoring (cause) group_right () (
              topk without (cause) (1, rate(gpufeed_job_lost_seconds_total{cause!="checkpoint"}[15m])) > bool 0
            )
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.workload }} loses {{ $value | humanizePercentage }} of its time on {{ $labels.instance }}, mostly to {{ $labels.cause }}.'
          neighbour: >-
            {{ with printf "topk(1, rate(gpufeed_job_written_bytes_total{instance=%q,workload!=%q}[5m]) > 1e7)" $labels.instance $labels.workload | query -}}
            {{ . | first | label "workload" }} writes {{ . | first | value | humanize }}B/s on the same node.
            {{- else }}No other job on the node writes much.{{ end }}
          runbook: docs/runbook.md#gpudatawait

      # Saves are rare, so this looks back far enough to span several.
      - alert: GPUCheckpointStalls
        expr: |
          rate(gpufeed_job_lost_seconds_total{cause="checkpoint"}[1h])
            / ignoring (cause) (rate(gpufeed_job_observed_seconds_total[1h]) > 0)
          > 0.05
          and on (instance, workload, user) gpufeed_job_ranks
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.workload }} loses {{ $value | humanizePercentage }} of its time to checkpoints on {{ $labels.instance }}.'
          runbook: docs/runbook.md#gpucheckpointstalls

      # Pressure stands in for iowait on hosts with so many cores that they dilute it.
      - alert: GPUIdleWithIOWait
        expr: |
          avg by (instance) (
            (rate(gpufeed_gpu_sm_active_seconds_total[5m]) or avg_over_time(gpufeed_gpu_utilization_ratio[5m]))
              and on (instance, gpu) gpufeed_gpu_job_info
          ) < 0.2
          and on (instance) (
            rate(gpufeed_node_iowait_seconds_total[5m]) > 0.1
              or rate(gpufeed_node_pressure_seconds_total{resource="io"}[5m]) > 0.3
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'GPUs in use on {{ $labels.instance }} are only {{ $value | humanizePercentage }} active while the node waits for I/O.'
          runbook: docs/runbook.md#gpuidlewithiowait

      - alert: GPUMountHung
        expr: gpufeed_mount_unanswered_seconds > 30
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.mount }} on {{ $labels.instance }} has not answered for {{ $value | humanizeDuration }}.'
          runbook: docs/runbook.md#gpumounthung

      # A large save may take long. It is stuck if what is left of it has not shrunk.
      - alert: GPUCheckpointDrainStuck
        expr: |
          gpufeed_checkpoint_undrained_age_seconds > 600
          and (
            gpufeed_checkpoint_failed_saves > 0
              or resets(gpufeed_checkpoint_undrained_bytes[10m]) == 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'A checkpoint of {{ $labels.user }} on {{ $labels.instance }} is still not written after {{ $value | humanizeDuration }}.'
          runbook: docs/runbook.md#gpucheckpointdrainstuck

      - alert: GPUDirectStorageFallback
        expr: gpufeed_job_cufile_fallback == 1
        for: 5m
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.workload }} on {{ $labels.instance }} uses cuFile in compatibility mode, not GPUDirect Storage.'
          runbook: docs/runbook.md#gpudirectstoragefallback

      # With dcgm-exporter in its place, NVML is not missed.
      - alert: GpufeedCollectorStale
        expr: |
          gpufeed_collector_stale == 1
          unless (gpufeed_collector_stale{collector="nvml"} and on (instance) gpufeed_collector_stale{collector="dcgm"} == 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The {{ $labels.collector }} collector on {{ $labels.instance }} is stale, so the alerts that need it are blind.'
          runbook: docs/runbook.md#gpufeedcollectorstale
