# Tests a shared volume from four nodes at once. Set the image to your build of deploy/Dockerfile,
# and the claim and user to those that you train with. The report is saved on the volume, and is
# the log of pod 0:
#
#   kubectl logs --tail=-1 -l job-name=gpufeed-storage,batch.kubernetes.io/job-completion-index=0
#
# The pods must be able to reach each other, which a NetworkPolicy may forbid.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpufeed-storage
spec:
  completionMode: Indexed
  completions: 4 # with parallelism and WORLD_SIZE
  parallelism: 4
  backoffLimitPerIndex: 0 # no retry, and if one pod fails the others still report (Kubernetes 1.29)
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpufeed-storage}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 300 # to delete the test's files
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity: # one pod a node
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: gpufeed-storage}
      securityContext: # no fsGroup, which would change the owner of every file on the volume
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault} # where this blocks io_uring, gpufeed uses another engine
      containers:
        - name: gpufeed
          image: gpufeed:latest
          imagePullPolicy: IfNotPresent
          # Add --policy /data/policy.yaml for limits of your own. The wait is for pods that are slow to start.
          # Or: [bench, mixed, --for, 5m, --dir, /data, --wait, 10m]
          args: [qualify, --dir, /data, --wait, 10m]
          workingDir: /data
          env:
            - {name: WORLD_SIZE, value: "4"}
            - name: GPUFEED_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: GPUFEED_JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
          resources: # no CPU limit, whose pauses would be measured as the storage's
            requests: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: training-data} # ReadWriteMany
        - name: tmp
          emptyDir: {}
