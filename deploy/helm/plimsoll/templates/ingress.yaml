{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.enabled needs ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "plimsoll.metadata" (list $ "") | nindent 2 }}
  {{- /* That controller does not read the Service's appProtocol. */}}
  {{- $backend := dict "nginx.ingress.kubernetes.io/backend-protocol" (include "plimsoll.scheme" $ | upper) }}
  annotations: {{ merge dict (.annotations | default dict) $backend | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "plimsoll.name" $ }}
                port: {name: http}
{{- end }}
{{- end }}
