apiVersion: v1
kind: Service
metadata:
  {{- include "plimsoll.metadata" (list . "") | nindent 2 }}
    app.kubernetes.io/component: api
  annotations: {{ .Values.service.annotations | default dict | toJson }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "plimsoll.coordinatorSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http, appProtocol: {{ include "plimsoll.scheme" . }}}
---
# The coordinator is not ready until workers have joined it, so they need a way in that ignores that.
apiVersion: v1
kind: Service
metadata:
  {{- include "plimsoll.metadata" (list . "-join") | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "plimsoll.coordinatorSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "plimsoll.metadata" (list . "-workers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "plimsoll.workerSelector" . | nindent 4 }}
