{{- $role := .Values.coordinator }}
{{- $tls := .Values.tls }}
{{- if and $tls.mutual (not $tls.enabled) }}{{ fail "tls.mutual needs tls.enabled" }}{{ end }}
{{- range .Values.models | default (list (dict "model" .Values.model.source)) }}
{{- if and (hasPrefix "/mnt/models" .model) (not $.Values.model.volume) }}
{{- fail (printf "%s is under /mnt/models, so model.volume must say what to mount there" .model) }}
{{- end }}
{{- end }}
{{- $keys := .Values.auth.keysSecret }}
{{- $cache := include "plimsoll.usesHub" . }}
{{- $models := include "plimsoll.usesModelVolume" (list .) }}
{{- $devices := 0 }}
{{- range .Values.pools }}
{{- /* --wait-for does not count the CPU that cards spill to. */}}
{{- $spills := and (gt (int .gpus) 0) (has (dig "flags" "spill" false . | toString | lower) (list "true" "on" "yes" "1")) }}
{{- $devices = add $devices (mul (include "plimsoll.nodes" .) (add (int .gpus) (ternary 0 (int .cpus) $spills))) }}
{{- end }}
{{- /* `enough` becomes 0, and no flag. */}}
{{- $waitFor := ternary $devices $role.waitFor (eq (toString $role.waitFor) "all") | int }}
{{- if gt $waitFor (int $devices) }}
{{- fail (printf "coordinator.waitFor is %d, and the pools have only %d devices" $waitFor $devices) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "plimsoll.metadata" (list . "") | nindent 2 }}
spec:
  # It holds every request's state, so there is never a second.
  replicas: 1
  strategy: {type: Recreate}
  progressDeadlineSeconds: 14400
  selector:
    matchLabels:
      {{- include "plimsoll.coordinatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.coordinatorSelector" . | nindent 8 }}
        {{- with $role.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # Another name means another certificate, which is read only at the start.
        plimsoll/server-name: {{ include "plimsoll.serverName" . | quote }}
        {{- with .Values.models }}
        plimsoll/models: {{ toJson . | sha256sum | quote }}
        {{- end }}
        {{- with $role.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "plimsoll.pod" (list . $role) | nindent 6 }}
      {{- with $role.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: coordinator
          {{- include "plimsoll.container" . | nindent 10 }}
          command: [plimsoll, serve]
          args:
            {{- if .Values.models }}
            - --models=/run/plimsoll/list/models.yaml
            {{- else }}
            - {{ quote .Values.model.source }}
            {{- end }}
            - --devices=none
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7480
            - --api-key-file=/run/plimsoll/auth/api-key
            - --join-token-file=/run/plimsoll/auth/join-token
            {{- if $keys }}
            - --keys-file=/run/plimsoll/keys/keys.yaml
            - --state-file=/var/lib/plimsoll/models.json
            {{- end }}
            {{- if $waitFor }}
            - --wait-for={{ $waitFor }}
            {{- end }}
            {{- if $tls.enabled }}
            - --tls-cert=/run/plimsoll/tls/tls.crt
            - --tls-key=/run/plimsoll/tls/tls.key
            {{- end }}
            {{- if $tls.mutual }}
            - --tls-worker-ca=/run/plimsoll/worker-ca/ca.crt
            {{- end }}
            {{- with $role.flags }}{{ include "plimsoll.flags" . | trim | nindent 12 }}{{ end }}
          env:
            {{- include "plimsoll.env" (list . $role) | nindent 12 }}
            {{- with .Values.model.hubTokenSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: http, containerPort: 7480}
          {{- include "plimsoll.probes" (list "http" (include "plimsoll.scheme" .)) | nindent 10 }}
          resources: {{ $role.resources | default dict | toJson }}
          volumeMounts:
            - {name: auth, mountPath: /run/plimsoll/auth, readOnly: true}
            {{- if $cache }}
            - {name: cache, mountPath: /var/cache/plimsoll}
            {{- end }}
            {{- if .Values.models }}
            - {name: list, mountPath: /run/plimsoll/list, readOnly: true}
            {{- end }}
            {{- if $keys }}
            - {name: keys, mountPath: /run/plimsoll/keys, readOnly: true}
            - {name: state, mountPath: /var/lib/plimsoll}
            {{- end }}
            {{- if $tls.enabled }}
            - {name: tls, mountPath: /run/plimsoll/tls, readOnly: true}
            {{- end }}
            {{- if $tls.mutual }}
            - {name: worker-ca, mountPath: /run/plimsoll/worker-ca, readOnly: true}
            {{- end }}
            {{- if $models }}
            - {name: models, mountPath: /mnt/models, readOnly: true}
            {{- end }}
      volumes:
        - name: auth
          secret: {secretName: {{ include "plimsoll.authSecret" . }}}
        {{- if $cache }}
        - name: cache
          {{- if .Values.cache.persistent }}
          persistentVolumeClaim: {claimName: {{ include "plimsoll.name" . }}{{ include "plimsoll.cacheSuffix" . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if .Values.models }}
        - name: list
          configMap: {name: {{ include "plimsoll.name" . }}-models}
        {{- end }}
        {{- if $keys }}
        - name: keys
          secret:
            secretName: {{ quote $keys }}
            items: [{key: keys.yaml, path: keys.yaml}]
        - name: state
          {{- if .Values.cache.persistent }}
          persistentVolumeClaim: {claimName: {{ include "plimsoll.name" . }}-state}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if $tls.enabled }}
        - name: tls
          secret: {secretName: {{ include "plimsoll.tlsSecret" . }}}
        {{- end }}
        {{- if $tls.mutual }}
        - name: worker-ca
          secret:
            secretName: {{ include "plimsoll.workerTlsSecret" . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- if $models }}
        {{- include "plimsoll.modelVolume" . | nindent 8 }}
        {{- end }}
{{- if and $keys .Values.cache.persistent }}
---
# Apart from the cache, whose claim is replaced when its size changes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "plimsoll.metadata" (list . "-state") | nindent 2 }}
spec:
  {{- include "plimsoll.cacheClaim" (list . "1Gi") | nindent 2 }}
{{- end }}
{{- if and $cache .Values.cache.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "plimsoll.metadata" (list . (include "plimsoll.cacheSuffix" .)) | nindent 2 }}
spec:
  {{- include "plimsoll.cacheClaim" (list . .Values.cache.size) | nindent 2 }}
{{- end }}
