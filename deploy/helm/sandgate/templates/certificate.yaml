{{- with .Values.tls.certManager.issuerRef }}
{{- $name := include "sandgate.name" $ }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  {{- include "sandgate.metadata" $ | nindent 2 }}
spec:
  secretName: {{ include "sandgate.tlsSecret" $ }}
  issuerRef: {{ toJson . }}
  privateKey:
    algorithm: ECDSA
    size: 256
  usages: [digital signature, server auth]
  dnsNames:
    - {{ $name }}.{{ $.Release.Namespace }}.svc
    - {{ $name }}.{{ $.Release.Namespace }}.svc.cluster.local
    - {{ $name }}.{{ $.Release.Namespace }}
    - {{ $name }}
    {{- range $.Values.tls.certManager.dnsNames }}
    - {{ quote . }}
    {{- end }}
{{- end }}
