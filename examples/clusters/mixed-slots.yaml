# Four cards in unequal slots. An NVLink bridge joins the first two, and the last is on a riser.
version: 1
hosts:
  - name: rig
    memory: 64GiB
    gpus:
      - {name: RTX 3090, count: 2, slot: pcie4x8, bridge: true}
      - {name: RTX 3090, slot: pcie4x4}
      - {name: RTX 3060, slot: pcie3x1}
