{{- with .Values.models }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "plimsoll.metadata" (list $ "-models") | nindent 2 }}
data:
  {{- /* JSON is YAML too, and does not write a large number as 1e+06. */}}
  models.yaml: {{ toJson . | quote }}
{{- end }}
