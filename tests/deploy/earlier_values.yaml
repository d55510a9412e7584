# Values as they were written before the chart had `models`. They must go on working as they are.
image: {repository: example.com/plimsoll, tag: "1", pullPolicy: Always, pullSecrets: [{name: pull}]}
model:
  source: /mnt/models/a.gguf
  volume: {persistentVolumeClaim: {claimName: models, readOnly: true}}
  mountOnWorkers: true
  hubTokenSecret: hub
cache: {persistent: true, size: 20Gi, storageClass: ""}
auth: {existingSecret: mine}
tls: {enabled: true, existingSecret: cert, serverName: llm.example.com, mutual: true, workerSecret: w}
env: [{name: PLIMSOLL_LOG_FORMAT, value: json}]
coordinator:
  flags: {context: 32k, concurrency: 4, kv-type: q8_0, lora: /mnt/models/lora, allow-host: [a, b]}
  waitFor: all
  resources: {requests: {cpu: 250m, memory: 640Mi}}
  env: [{name: A, value: b}]
  nodeSelector: {zone: a}
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {a: b}
  podLabels: {a: b}
pools:
  - name: gpu1
    nodes: 2
    gpus: 2
    cpus: 0
    nodeSelector: {nvidia.com/gpu.product: NVIDIA-GeForce-RTX-3090, nvidia.com/gpu.count: "2"}
    runtimeClassName: nvidia
    sharedMemory: 2Gi
    resources: {requests: {memory: 3136Mi}}
    flags: {memory-limit: 20GiB}
  - {name: cpu2, cpus: 1, sharedMemory: 1Gi, resources: {limits: {memory: 2Gi}}, flags: {threads: 2}}
service: {type: NodePort, grpcPort: 7470, httpPort: 80, annotations: {a: b}}
networkPolicy: {enabled: true, clients: [{podSelector: {}}]}
disruptionBudget: {enabled: true, maxUnavailable: 50%}
serviceMonitor: {enabled: true, interval: 30s, labels: {a: b}}
ingress: {enabled: true, className: nginx, host: llm.example.com, tlsSecret: site, annotations: {}}
