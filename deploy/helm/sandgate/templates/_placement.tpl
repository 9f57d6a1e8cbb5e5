{{/*
Where the controllers run. The scheduler does not look at an image's architecture, so one that is
stated alone is required. Otherwise the first is only preferred, which suits any cluster of one kind.
*/}}
{{- define "sandgate.placement" -}}
{{- $architectures := .Values.image.architectures | default list -}}
{{- $first := $architectures | first | default "amd64" -}}
{{- $selector := .Values.nodeSelector | default dict | deepCopy -}}
{{- $affinity := .Values.affinity | default dict | deepCopy -}}
{{- $_ := set $selector "kubernetes.io/os" "linux" -}}
{{- if eq (len $architectures) 1 -}}
  {{- $_ := set $selector "kubernetes.io/arch" $first -}}
{{- else if not (hasKey $affinity "nodeAffinity") -}}
  {{- $match := dict "key" "kubernetes.io/arch" "operator" "In" "values" (list $first) -}}
  {{- $term := dict "weight" 100 "preference" (dict "matchExpressions" (list $match)) -}}
  {{- $_ := set $affinity "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $term)) -}}
{{- end -}}
nodeSelector: {{ toJson $selector }}
{{- with $affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end -}}
