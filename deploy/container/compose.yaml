# A coordinator, and one worker that holds all of this host's GPUs: in separate containers, cards
# would reach each other only through the network. See docs/kubernetes.md for the commands.
name: plimsoll

x-plimsoll: &plimsoll
  image: plimsoll:0.1.0
  restart: unless-stopped
  stop_grace_period: 40s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["cache:/var/cache/plimsoll"]

services:
  coordinator:
    <<: *plimsoll
    command:
      - serve
      - ${MODEL:-hf:HuggingFaceTB/SmolLM2-135M-Instruct}
      - --devices=none
      - --listen=0.0.0.0
      - --http=0.0.0.0
    environment:
      PLIMSOLL_API_KEY: ${PLIMSOLL_API_KEY:?set it in .env}
      PLIMSOLL_JOIN_TOKEN: ${PLIMSOLL_JOIN_TOKEN:?set it in .env}
      HF_TOKEN: ${HF_TOKEN:-}
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7480:7480"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7480/readyz"]
      start_period: 1h

  worker:
    <<: *plimsoll
    command: [worker, --join=coordinator, --health=127.0.0.1]
    environment:
      PLIMSOLL_JOIN_TOKEN: ${PLIMSOLL_JOIN_TOKEN:?set it in .env}
    shm_size: 1gb
    ulimits: {memlock: -1}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7490/healthz"]
    # Without this block the worker uses the CPU.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  cache:
