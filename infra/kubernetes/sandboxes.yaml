# A namespace for sandboxes, and an account that may manage them there and do nothing else.
# docs/kubernetes.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: handoff
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: handoff, namespace: handoff }
---
# Keep no secret here but an image pull secret: whoever may create a pod may mount it.
apiVersion: v1
kind: Namespace
metadata:
  name: handoff-sandboxes
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: handoff, namespace: handoff-sandboxes }
rules:
  # The namespace's uid tells a deleted sandbox from one in another cluster.
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete, get, list] }
  - { apiGroups: [""], resources: [pods], verbs: [create, delete, get] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: handoff, namespace: handoff-sandboxes }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: handoff }
subjects: [{ kind: ServiceAccount, name: handoff, namespace: handoff }]
---
# At the quota, Handoff releases its longest-idle sandbox to make room.
apiVersion: v1
kind: ResourceQuota
metadata: { name: sandboxes, namespace: handoff-sandboxes }
spec:
  hard: { persistentvolumeclaims: "50", requests.storage: 500Gi }
---
# Sandboxes reach the cluster's DNS and public addresses, and nothing reaches them. Handoff needs no rule, since it
# goes through the API server. Only a network plugin that enforces policies makes this count.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: sandboxes, namespace: handoff-sandboxes }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
