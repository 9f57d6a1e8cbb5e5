{{- define "sandgate.name" -}}
{{- contains "sandgate" .Release.Name | ternary .Release.Name (printf "%s-sandgate" .Release.Name) | trunc 59 | trimSuffix "-" -}}
{{- end -}}

{{- define "sandgate.selector" -}}
app.kubernetes.io/name: sandgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandgate.labels" -}}
{{ include "sandgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "sandgate.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "sandgate.labels" . | nindent 2 }}
{{- end -}}

{{- define "sandgate.image" -}}
{{- $repository := required "set image.repository to where you pushed the image from deploy/image/build" .Values.image.repository -}}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"") -}}
{{- end -}}

{{- define "sandgate.sandboxNamespace" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Namespace) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandboxes.namespace must not be the release's own: the controller may run commands in each pod there" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}

{{- define "sandgate.tlsSecret" -}}
{{- if eq (empty .Values.tls.secretName) (empty .Values.tls.certManager.issuerRef) -}}
{{- fail "set exactly one of tls.secretName and tls.certManager.issuerRef" -}}
{{- end -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "sandgate.name" .)) -}}
{{- end -}}

{{- define "sandgate.keySecret" -}}
{{- .Values.installationKey.secretName | default (printf "%s-key" (include "sandgate.name" .)) -}}
{{- end -}}
