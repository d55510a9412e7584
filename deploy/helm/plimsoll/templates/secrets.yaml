{{- $name := include "plimsoll.name" . }}
{{- if not .Values.auth.existingSecret }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (printf "%s-auth" $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "plimsoll.metadata" (list . "-auth") | nindent 2 }}
data:
  {{- range list "api-key" "join-token" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 48 | b64enc) $live | quote }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $names := list (include "plimsoll.serverName" .) $host $name "localhost" | uniq }}
{{- /* Each has a CA of its own, whose key is thrown away, so either can be made without the other. */}}
{{- range $suffix, $wanted := dict "-tls" true "-worker-tls" (and .Values.tls.mutual (not .Values.tls.workerSecret)) }}
{{- if $wanted }}
{{- $live := lookup "v1" "Secret" $.Release.Namespace (print $name $suffix) }}
{{- $serverName := include "plimsoll.serverName" $ }}
{{- $isCurrent := eq (dig "metadata" "annotations" "plimsoll/server-name" "" $live) $serverName }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "plimsoll.metadata" (list $ $suffix) | nindent 2 }}
  annotations:
    plimsoll/server-name: {{ quote $serverName }}
data:
  {{- if $isCurrent }}
  {{- toYaml $live.data | nindent 2 }}
  {{- else }}
  {{- $ca := genCA (print $name $suffix "-ca") 3650 }}
  {{- $leaf := genSignedCert (print $name $suffix) (list "127.0.0.1") $names 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $leaf.Cert }}
  tls.key: {{ b64enc $leaf.Key }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
