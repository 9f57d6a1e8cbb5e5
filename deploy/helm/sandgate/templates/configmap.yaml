apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sandgate.name" . }}
  {{- include "sandgate.metadata" . | nindent 2 }}
data:
  controller.toml: | {{- include "sandgate.config" . | trim | nindent 4 }}
  {{- with .Values.policy }}
  policy.toml: {{ toJson . }}
  {{- end }}
