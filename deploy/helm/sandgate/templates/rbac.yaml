{{- $name := include "sandgate.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "sandgate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "sandgate.sandboxNamespace" . | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  # The WebSocket upgrade is a GET, and newer API servers check `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # The sandboxes' records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, watch, patch, delete]
  # A working directory's claim goes with its record, so the controller may delete no claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  # A node says only in events why it cannot set a pod up.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "sandgate.sandboxNamespace" . | quote }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
