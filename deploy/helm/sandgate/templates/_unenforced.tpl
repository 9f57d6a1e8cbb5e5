{{/*
The gaps that sandboxes may run with, as JSON. The first charts accepted network_mode by default,
so an install that states no list keeps the one in its configuration.
*/}}
{{- define "sandgate.acceptUnenforced" -}}
{{- if kindIs "slice" .Values.sandboxes.acceptUnenforced -}}
  {{- toJson .Values.sandboxes.acceptUnenforced -}}
{{- else -}}
  {{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (include "sandgate.name" .) -}}
  {{- $entry := dig "data" "controller.toml" "" $installed | regexFind `"accept_unenforced" = \[[^\]]*\]` -}}
  {{- regexFind `\[.*` $entry | default `["pids_limit"]` -}}
{{- end -}}
{{- end -}}
