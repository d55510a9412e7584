{{- $name := include "plimsoll.name" . }}
{{- $port := int .Values.service.httpPort }}
{{- $body := dict "prompt" "One, two, three," "max_tokens" 1 "temperature" 0 }}
{{- with first (.Values.models | default (list .Values.coordinator.flags)) }}
{{- with .name }}{{ $_ := set $body "model" (toString .) }}{{ end }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "plimsoll.metadata" (list . "-test") | nindent 2 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "plimsoll.pod" (list . (pick .Values.coordinator "nodeSelector" "tolerations")) | nindent 2 }}
  containers:
    - name: generate
      {{- include "plimsoll.container" . | nindent 6 }}
      command: [sh, -c]
      args:
        - |
          answer=$(curl --silent --show-error --noproxy '*' --retry 30 --retry-delay 5 \
            --retry-connrefused --max-time 240 --oauth2-bearer "$API_KEY" \
            {{- if .Values.tls.enabled }}
            --cacert /run/plimsoll/ca/ca.crt \
            {{- end }}
            --connect-to "::$SERVICE" "$URL/v1/completions" \
            --data "$BODY")
          echo "$answer"
          echo "$answer" | grep -q '"completion_tokens": *1'
      env:
        - {name: SERVICE, value: {{ printf "%s.%s.svc:%d" $name .Release.Namespace $port | quote }}}
        - {name: URL, value: {{ printf "%s://%s" (include "plimsoll.scheme" .) (include "plimsoll.serverName" .) | quote }}}
        - {name: BODY, value: {{ toJson $body | quote }}}
        - name: API_KEY
          valueFrom:
            secretKeyRef: {name: {{ include "plimsoll.authSecret" . }}, key: api-key}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
      {{- if .Values.tls.enabled }}
      volumeMounts:
        - {name: ca, mountPath: /run/plimsoll/ca, readOnly: true}
  volumes:
    {{- include "plimsoll.caVolume" . | nindent 4 }}
      {{- end }}
