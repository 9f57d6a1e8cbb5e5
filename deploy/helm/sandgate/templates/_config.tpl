{{/* One TOML value. Helm's own toToml writes each number from a values file as a float. */}}
{{- define "sandgate.tomlValue" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- $items = append $items (printf "%s = %s" (toJson $key) (include "sandgate.tomlValue" $value)) -}}
  {{- end -}}
  {{- printf "{ %s }" (join ", " $items) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}{{- $items = append $items (include "sandgate.tomlValue" .) -}}{{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end -}}

{{- define "sandgate.defaultConfig" -}}
listen: 0.0.0.0:7464
installation_key_file: /etc/sandgate/key/key
{{- if .Values.policy }}
policy: /etc/sandgate/config/policy.toml
{{- end }}
tls:
  ca: /etc/sandgate/tls/ca.crt
  cert: /etc/sandgate/tls/tls.crt
  key: /etc/sandgate/tls/tls.key
monitoring:
  listen: 0.0.0.0:7465
log:
  format: json
# The delay lets the Service stop sending new connections before the old ones are closed.
shutdown:
  delay: 5s
  timeout: 20s
sandboxes:
  runtime: kubernetes
  # A create mostly waits, and an autoscaler adds nodes only for the pods that it can see.
  max_concurrent_creates: 128
  {{- with .Values.sandboxes.pools }}
  pools: {{ toJson . }}
  {{- end }}
  kubernetes:
    namespace: {{ include "sandgate.sandboxNamespace" . | quote }}
    guest_image: {{ include "sandgate.image" . | quote }}
    {{- with .Values.image.architectures }}
    architectures: {{ toJson . }}
    {{- end }}
    accept_unenforced: {{ include "sandgate.acceptUnenforced" . }}
    {{- if (.Values.sandboxes.storage).class }}
    storage: {{ toJson .Values.sandboxes.storage }}
    {{- end }}
    template: {{ .Values.sandboxes.template | default dict | toJson }}
{{- end -}}

{{- define "sandgate.config" -}}
{{- range $key, $value := mergeOverwrite (include "sandgate.defaultConfig" . | fromYaml) .Values.config }}
{{ $key }} = {{ include "sandgate.tomlValue" $value }}
{{- end }}
{{- end -}}
