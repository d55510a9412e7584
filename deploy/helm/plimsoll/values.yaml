# The defaults serve a small model on two CPU pods. For real hardware, start from
#   plimsoll plan MODEL --cluster FILE --helm-values > values.yaml

# Built from deploy/container/Dockerfile. Workers must be the very build that the coordinator is, so
# give each build a tag of its own.
image:
  repository: plimsoll
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # [{name: registry}]

model:
  # hf:ORG/REPO[:QUANT], or a path under /mnt/models.
  source: hf:HuggingFaceTB/SmolLM2-135M-Instruct
  # Mounted read-only at /mnt/models, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # Whether workers mount it too. If not, each fetches its share from the coordinator.
  mountOnWorkers: false
  # A Secret whose key `token` is a Hugging Face token.
  hubTokenSecret: ""

# Several models, in place of model.source. Each has `model` and its own flags, and those of
# coordinator.flags are their defaults. A change restarts the coordinator.
models: []
# - {model: "hf:ORG/REPO:Q4_K_M", name: chat, context: 32k, replicas: 2}
# - {model: /mnt/models/embed.gguf, name: embed, on-demand: true, idle-timeout: 10m}

# A volume for each pod that needs one. The coordinator's holds models from the hub, and a worker's
# its share, unless model.mountOnWorkers gives it every model.
cache:
  persistent: true  # false: an emptyDir, filled again by every new pod.
  size: 20Gi  # A change empties the coordinator's. A pool's grow only under a new name.
  storageClass: ""  # The cluster's default.

auth:
  # A Secret with the keys `api-key` and `join-token`. If none is named, one is generated and kept
  # across upgrades, which `helm template` and tools built on it cannot do.
  existingSecret: ""
  # A Secret whose key `keys.yaml` lists named API keys. A change to it needs no restart. Its
  # administrators can `plimsoll load`, so the coordinator gets a small volume that remembers that.
  keysSecret: ""

# For gRPC and HTTP. What workers send each other is never encrypted.
tls:
  enabled: false
  # A Secret with tls.crt, tls.key and ca.crt. If none is named, a CA and certificates are generated.
  existingSecret: ""
  # The name in that certificate which workers check; by default NAME.NAMESPACE.svc. A change
  # replaces generated certificates and their CA.
  serverName: ""
  # Whether workers must present a certificate too. With existingSecret, name theirs in workerSecret.
  mutual: false
  workerSecret: ""

# Variables for every pod, as in a container's `env`.
env: []

coordinator:
  # Flags of `plimsoll serve`, such as {context: 32k, concurrency: 4, replicas: 2}.
  flags: {}
  # The devices that the first plan waits for: `all` of the pools', a number, or `enough` to fit.
  waitFor: all
  resources:
    requests: {cpu: 250m, memory: 640Mi}  # 128Mi, and the default request-memory.
  # Also: env, nodeSelector, tolerations, affinity, priorityClassName, podAnnotations, podLabels.

# Each pool is `nodes` pods that are alike. A GPU pod takes a node to itself, and should hold all of
# its cards: in separate pods they would reach each other only through the network.
pools:
  - name: cpu
    nodes: 2
    cpus: 1  # CPU worker processes in each pod. They share its cores and its memory limit.
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 2Gi}
# - name: rtx3090
#   nodes: 2
#   hosts: [tower-1, tower-2]  # The nodes that its pods prefer, by kubernetes.io/hostname.
#   gpus: 4  # nvidia.com/gpu in each pod.
#   nodeSelector: {nvidia.com/gpu.product: NVIDIA-GeForce-RTX-3090}
#   runtimeClassName: nvidia  # Unless it is the nodes' default runtime.
#   sharedMemory: 1Gi  # /dev/shm, for NCCL. It counts against a memory limit.
#   flags: {memory-limit: 20GiB}  # Flags of `plimsoll worker`.
#   Also: resources, env, tolerations, affinity, priorityClassName, podAnnotations, podLabels.

service:
  type: ClusterIP
  grpcPort: 7470
  httpPort: 7480
  annotations: {}

# Only workers may reach workers, whose ports have no authentication.
networkPolicy:
  enabled: true
  # Who may reach the coordinator, as a NetworkPolicy's `from`. Empty admits anybody with the key.
  clients: []

# Each worker pod that goes makes the others load again, so drains take them one at a time.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# For the HTTP port. Turn the controller's response buffering off, or answers will not stream.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}
