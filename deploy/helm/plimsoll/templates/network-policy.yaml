{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "plimsoll.metadata" (list . "-workers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "plimsoll.workerSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Every port: NCCL and Gloo choose their own.
    - from:
        - podSelector:
            matchLabels:
              {{- include "plimsoll.workerSelector" . | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "plimsoll.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "plimsoll.coordinatorSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7470}, {port: 7480}]
      {{- with .Values.networkPolicy.clients }}
      from:
        - podSelector:
            matchLabels:
              {{- include "plimsoll.selector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
