{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "plimsoll.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "plimsoll.scheme" . }}
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "plimsoll.authSecret" . }}, key: api-key}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "plimsoll.serverName" . | quote }}
        ca:
          secret: {name: {{ include "plimsoll.tlsSecret" . }}, key: ca.crt}
      {{- end }}
{{- end }}
