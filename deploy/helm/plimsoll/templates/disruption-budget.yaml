{{- if .Values.disruptionBudget.enabled }}
# The one coordinator has no budget, which would only stop its node from ever being drained.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "plimsoll.metadata" (list . "-workers") | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "plimsoll.workerSelector" . | nindent 6 }}
{{- end }}
