# Flags of `plimsoll serve`, for plimsoll-coordinator.service. `man plimsoll` lists them all.
# After a change: sudo systemctl restart plimsoll-coordinator

# A GGUF file or Hugging Face folder that the user plimsoll can read, or hf:ORG/REPO[:QUANT].
model: hf:HuggingFaceTB/SmolLM2-135M-Instruct

# `plimsoll plan --config /etc/plimsoll/coordinator.yaml` says what fits.
#context: 8k
#concurrency: 4
#kv-type: q8_0
#replicas: auto

# More models, each with its own flags.
#models: /etc/plimsoll/models.yaml

# Named API keys with limits, in a file that the user plimsoll can read. A change to that file needs
# no restart. `plimsoll load` needs an administrator's key from it.
#keys-file: /etc/plimsoll/keys.yaml

# This host's devices: by default every GPU, or else the CPU.
#devices: [cuda:0, cuda:1]

# For workers on other hosts. wait-for counts devices, this host's included.
#listen: 0.0.0.0
#wait-for: 2

# For OpenAI clients on other hosts.
#http: 0.0.0.0
