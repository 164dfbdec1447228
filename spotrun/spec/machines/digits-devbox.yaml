# NVIDIA's deep-learning workstation of 2015, at its list price.
name: DIGITS DevBox
gpu: Titan X
count: 4
price: $15,000
system_watts: 300    # a guess, for a six-core CPU, 64 GB of RAM and the disks
