{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "sandgate.sandboxNamespace" . | quote }}
  annotations:
    # It holds users' claims and Secrets.
    helm.sh/resource-policy: keep
  labels:
    {{- include "sandgate.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ .Values.sandboxes.podSecurity }}
{{- end }}
