# Flags of `plimsoll worker`, for plimsoll-worker.service. `man plimsoll` lists them all.
# After a change: sudo systemctl restart plimsoll-worker

# The coordinator. Its /etc/plimsoll/join-token must replace this host's.
#join: 192.168.1.20

# This host's devices: by default every GPU, or else the CPU.
#devices: [cuda:0, cuda:1]
#memory-limit: 20GiB
