# For the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpufeed-agent
  namespace: gpufeed
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpufeed-agent}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      honorLabels: true # pod and namespace are the job's, not the agent's
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: labeldrop, regex: pod|namespace|container}
