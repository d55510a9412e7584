# Three machines on 1 Gb Ethernet. The last has a card that is not in the catalogue.
version: 1
network: 1gbe
hosts:
  - name: tower
    memory: 64GiB
    link: pcie4x8
    gpus: [2x3090]
  - name: rack
    memory: 128GiB
    link: pcie3x16
    gpus: [2xP40]
  - name: spare
    memory: 16GiB
    gpus:
      - name: Quadro RTX 4000
        memory: 8GiB
        bandwidth: 416 GB/s
        tflops: 57
        compute_capability: 7.5
