{{/* At most 35 characters, so that a pool's StatefulSet has at most the 52 that its pods' labels allow. */}}
{{- define "plimsoll.name" -}}
{{- $name := ternary .Release.Name (printf "%s-plimsoll" .Release.Name) (contains "plimsoll" .Release.Name) | replace "." "-" -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = printf "p%s" $name }}{{ end -}}
{{- if gt (len $name) 35 }}{{ $name = printf "%s-%s" (trunc 28 $name) (sha256sum $name | trunc 6) }}{{ end -}}
{{- $name -}}
{{- end -}}

{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "plimsoll.coordinatorSelector" -}}
{{ include "plimsoll.selector" . }}
app.kubernetes.io/component: coordinator
{{- end -}}

{{- define "plimsoll.workerSelector" -}}
{{ include "plimsoll.selector" . }}
app.kubernetes.io/component: worker
{{- end -}}

{{/* Takes (list ROOT SUFFIX). */}}
{{- define "plimsoll.metadata" -}}
{{- $root := first . -}}
name: {{ include "plimsoll.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "plimsoll.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "plimsoll.authSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-auth" (include "plimsoll.name" .)) | quote }}
{{- end -}}

{{- define "plimsoll.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "plimsoll.name" .)) | quote }}
{{- end -}}

{{- define "plimsoll.workerTlsSecret" -}}
{{- if .Values.tls.existingSecret -}}
{{ required "tls.mutual with tls.existingSecret needs tls.workerSecret" .Values.tls.workerSecret | quote }}
{{- else -}}
{{ .Values.tls.workerSecret | default (printf "%s-worker-tls" (include "plimsoll.name" .)) | quote }}
{{- end -}}
{{- end -}}

{{- define "plimsoll.serverName" -}}
{{ .Values.tls.serverName | default (printf "%s.%s.svc" (include "plimsoll.name" .) .Release.Namespace) }}
{{- end -}}

{{- define "plimsoll.scheme" -}}
{{ ternary "https" "http" .Values.tls.enabled }}
{{- end -}}

{{/* A pool's --devices. Cards are named, so that a pod that cannot see them fails and does not use its CPU. */}}
{{- define "plimsoll.devices" -}}
{{- $devices := list -}}
{{- range until (int .gpus) }}{{ $devices = append $devices (printf "cuda:%d" .) }}{{ end -}}
{{- range until (int .cpus) }}{{ $devices = append $devices "cpu" }}{{ end -}}
{{- required (printf "the pool %s needs gpus or cpus" .name) (join "," $devices) -}}
{{- end -}}

{{- define "plimsoll.nodes" -}}
{{ ternary (int .nodes) 1 (hasKey . "nodes") }}
{{- end -}}

{{/* A map of flags, as items of `args`. Helm would print a large number as 1e+06. */}}
{{- define "plimsoll.flags" -}}
{{- range $flag, $value := . }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
- {{ printf "--%s=%s" $flag (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end -}}

{{/* Of a quantity such as 1.5Gi. */}}
{{- define "plimsoll.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{ mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]+$" .) | default 1) | int64 }}
{{- end -}}

{{/* All that may name a model or a file of one, as JSON. */}}
{{- define "plimsoll.sources" -}}
{{ list (.Values.models | default .Values.model.source) .Values.coordinator.flags .Values.coordinator.env .Values.env | toJson }}
{{- end -}}

{{/* Each of these is empty for no. This one takes JSON, and says whether it has settings that the
chart cannot read, which may name anything. */}}
{{- define "plimsoll.hidesSettings" -}}
{{ if regexMatch `"(config|models|valueFrom)":|"PLIMSOLL_(CONFIG|MODELS)"` . }}true{{ end }}
{{- end -}}

{{/* With named keys, an administrator may load any model. */}}
{{- define "plimsoll.usesHub" -}}
{{- $sources := include "plimsoll.sources" . -}}
{{ if or .Values.auth.keysSecret (include "plimsoll.hidesSettings" $sources) (regexMatch "(?i)hf:|hf[.]co/|huggingface[.]co/" $sources) }}true{{ end }}
{{- end -}}

{{/* Takes (list ROOT), and for a pool also its flags and env. */}}
{{- define "plimsoll.usesModelVolume" -}}
{{- $root := first . -}}
{{- $sources := print (include "plimsoll.sources" $root) (rest . | toJson) -}}
{{ if and $root.Values.model.volume (or $root.Values.auth.keysSecret (include "plimsoll.hidesSettings" $sources) (contains "/mnt/models" $sources)) }}true{{ end }}
{{- end -}}
