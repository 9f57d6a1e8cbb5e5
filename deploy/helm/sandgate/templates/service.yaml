apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandgate.name" . }}
  {{- include "sandgate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sandgate.selector" . | nindent 4 }}
  ports:
    # No appProtocol: a mesh or a gateway must pass the TLS through, client certificate and all.
    - name: tls
      port: {{ .Values.service.port }}
      targetPort: api
