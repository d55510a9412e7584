{{/* What the coordinator's, the workers' and the test's pods share. */}}

{{/* Takes (list ROOT ROLE), where ROLE is .Values.coordinator or a pool. */}}
{{- define "plimsoll.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
# They would be variables named PLIMSOLL_*, which Plimsoll reads as flags.
enableServiceLinks: false
terminationGracePeriodSeconds: 45
securityContext:
  runAsNonRoot: true
  runAsUser: 7470
  runAsGroup: 7470
  fsGroup: 7470
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with pick (last .) "nodeSelector" "priorityClassName" "runtimeClassName" "tolerations" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "plimsoll.container" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: {{ printf "%s:%s" .Values.image.repository (toJson $tag | trimAll "\"") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Takes (list ROOT ROLE). */}}
{{- define "plimsoll.env" -}}
{{- $root := first . -}}
- {name: XDG_CACHE_HOME, value: /var/cache/plimsoll}
{{- with concat ($root.Values.env | default list) ((last .).env | default list) }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/*
Takes (list PORT SCHEME). /healthz depends on nothing outside the pod and answers during a load, so
the startup probe has to cover only the opening of a model's headers or of the cards.
*/}}
{{- define "plimsoll.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: {{ last . | upper }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 450
livenessProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: {{ last . | upper }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
# Slow to fail, so that requests wait through a short recovery instead of being refused.
readinessProbe:
  httpGet: {path: /readyz, port: {{ first . }}, scheme: {{ last . | upper }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 12
{{- end -}}

{{/* Takes (list ROOT SIZE). */}}
{{- define "plimsoll.cacheClaim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ last . | quote }}}
{{- with (first .).Values.cache.storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{/* Few volumes can grow, so another size makes another claim. */}}
{{- define "plimsoll.cacheSuffix" -}}
-cache-{{ .Values.cache.size | lower | replace "." "-" }}
{{- end -}}

{{/* A claim that is not read-only would have its files given to the pod's group. */}}
{{- define "plimsoll.modelVolume" -}}
{{- $volume := deepCopy .Values.model.volume -}}
{{- with $volume.persistentVolumeClaim }}{{ $_ := set . "readOnly" true }}{{ end -}}
- name: models
  {{- toYaml $volume | nindent 2 }}
{{- end -}}

{{/* The one key of the TLS secret that those who call the coordinator need, as a volume. */}}
{{- define "plimsoll.caVolume" -}}
- name: ca
  secret:
    secretName: {{ include "plimsoll.tlsSecret" . }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end -}}

{{- define "plimsoll.onePodPerNode" -}}
podAntiAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    - topologyKey: kubernetes.io/hostname
      labelSelector:
        matchLabels:
          {{- include "plimsoll.workerSelector" . | nindent 10 }}
          plimsoll/devices: gpu
{{- end -}}
