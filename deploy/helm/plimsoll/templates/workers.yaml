{{- $name := include "plimsoll.name" . }}
{{- $tls := .Values.tls }}
{{- $seen := dict }}
{{- range $pool := .Values.pools }}
{{- if hasKey $seen .name }}{{ fail (printf "two pools are named %s" .name) }}{{ end }}
{{- $_ := set $seen .name true }}
{{- $resources := deepCopy (.resources | default dict) }}
{{- $affinity := deepCopy (.affinity | default dict) }}
{{- $role := deepCopy $pool }}
{{- $models := and $.Values.model.mountOnWorkers (include "plimsoll.usesModelVolume" (list $ .flags .env)) }}
{{- /* Workers that have every model fetch no weights, and cache only a few small files. */}}
{{- $fetches := or (not $models) (include "plimsoll.usesHub" $) }}
{{- /* Claim templates cannot be changed, so a pool keeps what it has. */}}
{{- $live := lookup "apps/v1" "StatefulSet" $.Release.Namespace (printf "%s-%s" $name .name) }}
{{- $claims := dig "spec" "volumeClaimTemplates" list $live }}
{{- $hasClaim := and $.Values.cache.persistent (ternary $fetches $claims (empty $live)) }}
{{- if and $.Values.cache.persistent $fetches (not $hasClaim) }}
{{- fail (printf "the pool %s has no cache claims and cannot gain them; give the pool another name, or set cache.persistent to false" .name) }}
{{- end }}
{{- with .hosts }}
{{- $named := dict "matchExpressions" (list (dict "key" "kubernetes.io/hostname" "operator" "In" "values" .)) }}
{{- $preferred := list (dict "weight" 100 "preference" $named) }}
{{- $_ := merge $affinity (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred)) }}
{{- end }}
{{- if .gpus }}
{{- $_ := mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" (int .gpus))) }}
{{- $_ := merge $affinity (include "plimsoll.onePodPerNode" $ | fromYaml) }}
{{- $taint := dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule" }}
{{- $_ := set $role "tolerations" (append (.tolerations | default list) $taint) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "plimsoll.metadata" (list $ (printf "-%s" .name)) | nindent 2 }}
spec:
  serviceName: {{ $name }}-workers
  replicas: {{ include "plimsoll.nodes" . }}
  podManagementPolicy: Parallel
  # Old workers cannot join the new coordinator, so replacing them one by one only prolongs the gap.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- include "plimsoll.workerSelector" $ | nindent 6 }}
      plimsoll/pool: {{ quote .name }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.workerSelector" $ | nindent 8 }}
        plimsoll/pool: {{ quote .name }}
        plimsoll/devices: {{ ternary "cpu" "gpu" (empty .gpus) }}
        {{- with .podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ .podAnnotations | default dict | toJson }}
    spec:
      {{- include "plimsoll.pod" (list $ $role) | nindent 6 }}
      {{- with $affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: worker
          {{- include "plimsoll.container" $ | nindent 10 }}
          command: [plimsoll, worker]
          args:
            - --join={{ $name }}-join.{{ $.Release.Namespace }}.svc:7470
            - --devices={{ include "plimsoll.devices" . }}
            - --health=0.0.0.0:7490
            - --join-token-file=/run/plimsoll/auth/join-token
            {{- if $tls.enabled }}
            - --tls-ca=/run/plimsoll/ca/ca.crt
            - {{ printf "--tls-server-name=%s" (include "plimsoll.serverName" $) | quote }}
            {{- end }}
            {{- if $tls.mutual }}
            - --tls-cert=/run/plimsoll/tls/tls.crt
            - --tls-key=/run/plimsoll/tls/tls.key
            {{- end }}
            {{- with .flags }}{{ include "plimsoll.flags" . | trim | nindent 12 }}{{ end }}
          env:
            {{- include "plimsoll.env" (list $ $pool) | nindent 12 }}
            {{- if .gpus }}
            - {name: CUDA_CACHE_PATH, value: /var/cache/plimsoll/cuda}
            {{- end }}
          ports:
            - {name: health, containerPort: 7490}
          {{- include "plimsoll.probes" (list "health" "http") | nindent 10 }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: auth, mountPath: /run/plimsoll/auth, readOnly: true}
            - {name: cache, mountPath: /var/cache/plimsoll}
            {{- if .gpus }}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- if $tls.enabled }}
            - {name: ca, mountPath: /run/plimsoll/ca, readOnly: true}
            {{- end }}
            {{- if $tls.mutual }}
            - {name: tls, mountPath: /run/plimsoll/tls, readOnly: true}
            {{- end }}
            {{- if $models }}
            - {name: models, mountPath: /mnt/models, readOnly: true}
            {{- end }}
      volumes:
        - name: auth
          secret:
            secretName: {{ include "plimsoll.authSecret" $ }}
            items: [{key: join-token, path: join-token}]
        {{- if .gpus }}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: {{ .sharedMemory | default "1Gi" }}}
        - {name: tmp, emptyDir: {}}
        {{- end }}
        {{- if not $hasClaim }}
        - {name: cache, emptyDir: {}}
        {{- end }}
        {{- if $tls.enabled }}
        {{- include "plimsoll.caVolume" $ | nindent 8 }}
        {{- end }}
        {{- if $tls.mutual }}
        - name: tls
          secret: {secretName: {{ include "plimsoll.workerTlsSecret" $ }}}
        {{- end }}
        {{- if $models }}
        {{- include "plimsoll.modelVolume" $ | nindent 8 }}
        {{- end }}
  {{- if $hasClaim }}
  {{- $claim := $claims | default (list dict) | first }}
  {{- $size := dig "spec" "resources" "requests" "storage" $.Values.cache.size $claim }}
  {{- if lt (include "plimsoll.bytes" $size | int64) (include "plimsoll.bytes" $.Values.cache.size | int64) }}
  {{- fail (printf "the caches of the pool %s have %s and cannot grow to %s; give the pool another name, and then delete its old claims" .name $size $.Values.cache.size) }}
  {{- end }}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        {{- include "plimsoll.cacheClaim" (list $ $size) | nindent 8 }}
  {{- end }}
{{- end }}
