# Set the image to your build of deploy/Dockerfile. The agent never calls the Kubernetes API.
apiVersion: v1
kind: Namespace
metadata:
  name: gpufeed
  labels:
    pod-security.kubernetes.io/enforce: privileged # for hostPID and hostPath
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpufeed-agent
  namespace: gpufeed
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpufeed-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpufeed-agent}
    spec:
      hostPID: true # NVML names processes as the host does
      runtimeClassName: nvidia # adds NVML without claiming a GPU
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: agent
          image: gpufeed:latest
          imagePullPolicy: IfNotPresent
          args: [agent, --listen, ":9477"]
          env:
            - name: GPUFEED_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 9477}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities to no other user
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH] # to read other pods' files in /proc
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined} # the default profile hides processes that have another
          volumeMounts:
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: socket, mountPath: /run/gpufeed}
            - {name: history, mountPath: /var/lib/gpufeed}
      volumes:
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: socket
          hostPath: {path: /run/gpufeed, type: DirectoryOrCreate}
        - name: history
          hostPath: {path: /var/lib/gpufeed, type: DirectoryOrCreate}
---
# The metrics name every job on the node, so only the monitoring namespace may fetch them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpufeed-agent
  namespace: gpufeed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpufeed-agent}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: metrics}
