apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sandgate.name" . }}
  {{- include "sandgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sandgate.selector" . | nindent 6 }}
