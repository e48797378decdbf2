apiVersion: v1
kind: ConfigMap
metadata:
  name: perstep
data:
  # config/examples/advisor.toml has every key.
  advisor.toml: |
    listen = "0.0.0.0:7457"
    credentials = "/run/perstep/credentials"
    # Below the volume's root, where lost+found lies.
    data_dir = "/var/lib/perstep/store"
---
apiVersion: v1
kind: Service
metadata:
  name: perstep
spec:
  selector: {app.kubernetes.io/name: perstep}
  ports:
    - {name: perstep, port: 7457}
---
# A second fence, beside the credentials. Add your Prometheus and your proxy here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: perstep
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: perstep}
  ingress:
    - ports: [{port: 7457}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: perstep-agent}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: perstep
spec:
  # The store belongs to one process. Agents spool while it restarts.
  replicas: 1
  serviceName: perstep
  selector:
    matchLabels: {app.kubernetes.io/name: perstep}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perstep}
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise fill the environment with PERSTEP_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: advisor
          image: perstep
          command: [perstep, serve, --config, /etc/perstep/advisor.toml]
          ports:
            - {name: perstep, containerPort: 7457}
          # The kubelet probes without TLS, so the health check alone needs none.
          # A start after a crash may have storage work to finish.
          startupProbe: {grpc: {port: 7457}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {grpc: {port: 7457}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 7457}, timeoutSeconds: 10, periodSeconds: 30, failureThreshold: 4}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/perstep, readOnly: true}
            # The whole folder, since a subPath would not follow changes to the Secret.
            - {name: credentials, mountPath: /run/perstep/credentials, readOnly: true}
            - {name: data, mountPath: /var/lib/perstep}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: perstep}}
        # docs/deployment.md makes the Secret. The advisor reads it through fsGroup.
        - {name: credentials, secret: {secretName: perstep, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
