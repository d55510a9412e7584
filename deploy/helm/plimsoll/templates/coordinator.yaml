{{- $role := .Values.coordinator }}
{{- $tls := .Values.tls }}
{{- if and $tls.mutual (not $tls.enabled) }}{{ fail "tls.mutual needs tls.enabled" }}{{ end }}
{{- if and (hasPrefix "/mnt/models" .Values.model.source) (not .Values.model.volume) }}
{{- fail "model.source is under /mnt/models, so model.volume must say what to mount there" }}
{{- end }}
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
            - {{ quote .Values.model.source }}
            - --devices=none
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7480
            - --api-key-file=/run/plimsoll/auth/api-key
            - --join-token-file=/run/plimsoll/auth/join-token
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
            - {name: cache, mountPath: /var/cache/plimsoll}
            {{- if $tls.enabled }}
            - {name: tls, mountPath: /run/plimsoll/tls, readOnly: true}
            {{- end }}
            {{- if $tls.mutual }}
            - {name: worker-ca, mountPath: /run/plimsoll/worker-ca, readOnly: true}
            {{- end }}
            {{- if .Values.model.volume }}
            - {name: models, mountPath: /mnt/models, readOnly: true}
            {{- end }}
      volumes:
        - name: auth
          secret: {secretName: {{ include "plimsoll.authSecret" . }}}
        - name: cache
          {{- if .Values.cache.persistent }}
          persistentVolumeClaim: {claimName: {{ include "plimsoll.name" . }}{{ include "plimsoll.cacheSuffix" . }}}
          {{- else }}
          emptyDir: {}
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
        {{- if .Values.model.volume }}
        {{- include "plimsoll.modelVolume" . | nindent 8 }}
        {{- end }}
{{- if .Values.cache.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "plimsoll.metadata" (list . (include "plimsoll.cacheSuffix" .)) | nindent 2 }}
spec:
  {{- include "plimsoll.cacheClaim" (list . .Values.cache.size) | nindent 2 }}
{{- end }}
