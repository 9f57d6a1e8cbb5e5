{{- if not .Values.installationKey.secretName }}
{{- $name := include "sandgate.keySecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "sandgate.metadata" . | nindent 2 }}
  annotations:
    # Without it, a new installation would not know the old one's sandboxes.
    helm.sh/resource-policy: keep
data:
  key: {{ dig "data" "key" (randAlphaNum 64 | b64enc) $existing | quote }}
{{- end }}
