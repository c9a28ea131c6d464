# Handoff in one pod, with its ledger and store on a volume claim. Apply sandboxes.yaml first.
# docs/kubernetes.md says how to start it, and how to move it to PostgreSQL, Redis and S3.
apiVersion: v1
kind: ConfigMap
metadata: { name: handoff, namespace: handoff }
data:
  handoff.json: |
    {
      "environments": {
        "k8s": {
          "adapter": "kubernetes",
          "image": "node:24",
          "namespace": "handoff-sandboxes",
          "resources": { "cpu": 1, "memory": 2 }
        }
      }
    }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: handoff, namespace: handoff }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 50Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: handoff, namespace: handoff }
spec:
  replicas: 1
  # The claim can be mounted on one node at a time.
  strategy: { type: Recreate }
  selector: { matchLabels: { app: handoff } }
  template:
    metadata: { labels: { app: handoff } }
    spec:
      serviceAccountName: handoff
      # The Service would otherwise add variables that start with HANDOFF_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: handoff
          # Your build of infra/Dockerfile.
          image: localhost/handoff:local
          env:
            - { name: HANDOFF_CONFIG, value: /etc/handoff/handoff.json }
            - { name: HANDOFF_HOME, value: /var/lib/handoff/home }
          envFrom: [{ secretRef: { name: handoff, optional: true } }]
          ports: [{ name: http, containerPort: 8080 }]
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 300 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 10, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, timeoutSeconds: 10 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/handoff }
            - { name: home, mountPath: /var/lib/handoff }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: handoff } }
        - { name: home, persistentVolumeClaim: { claimName: handoff } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: handoff, namespace: handoff }
spec:
  selector: { app: handoff }
  ports: [{ name: http, port: 8080 }]
