apiVersion: v1
kind: ConfigMap
metadata:
  name: perstep-agent
data:
  # config/examples/agent.toml has every key.
  agent.toml: |
    advisor = "https://perstep:7457"
    credentials = "/run/perstep/credentials"

    [kubernetes]
    api = "https://kubernetes.default.svc"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: perstep-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: perstep-agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # To find the CronJob or MPIJob above a Job, and the RayJob above a RayCluster.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: perstep-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: perstep-agent}
subjects:
  - {kind: ServiceAccount, name: perstep-agent}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perstep-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perstep-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perstep-agent}
    spec:
      serviceAccountName: perstep-agent
      # NVML names processes by the host's pids.
      hostPID: true
      # The advisor's Service would otherwise fill the environment with PERSTEP_ variables.
      enableServiceLinks: false
      # Where NVIDIA's container runtime is not the default:
      # runtimeClassName: nvidia
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            # Any one of these.
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
              - matchExpressions: [{key: cloud.google.com/gke-tpu-accelerator, operator: Exists}]
              - matchExpressions: [{key: perstep-agent, operator: In, values: ["true"]}]
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: google.com/tpu, operator: Exists}
        # Nodes that are reserved, spot or drained are still paid for.
        - {effect: NoSchedule, operator: Exists}
      containers:
        - name: agent
          image: perstep
          command: [perstep-agent, --config, /etc/perstep/agent.toml, --node, $(NODE_NAME)]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # NVIDIA's runtime then mounts NVML and every GPU, without taking one from the jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Otherwise the runtime may deny it the GPUs that it has not requested, and AppArmor
            # or SELinux the descriptors of other containers.
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/perstep, readOnly: true}
            # The whole folder, since a subPath would not follow changes to the Secret.
            - {name: credentials, mountPath: /run/perstep/credentials, readOnly: true}
            - {name: state, mountPath: /var/lib/perstep-agent}
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            # The names of its links tell which container a process is in.
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
            # The folder, since the kubelet makes the socket anew when it restarts.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        - {name: config, configMap: {name: perstep-agent}}
        # docs/deployment.md makes the Secret. Until then the agent spools.
        - {name: credentials, secret: {secretName: perstep-agent, defaultMode: 0400, optional: true}}
        # The node's id and the spool outlive the pod.
        - {name: state, hostPath: {path: /var/lib/perstep-agent, type: DirectoryOrCreate}}
        - {name: logs, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: containers, hostPath: {path: /var/log/containers, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
