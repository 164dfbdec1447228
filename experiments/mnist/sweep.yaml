name: mnist
setup: |
  pip install -q -r requirements.txt
  python fetch.py
program: train.py

parameters:
  lr: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
  width: [64, 128, 256, 512]
  dropout: [0.0, 0.1, 0.25, 0.5]
  batch_size: [64, 256]
  epochs: 20

metric: {name: val_acc, goal: maximize}
env: {OMP_NUM_THREADS: 1}

trial:
  gpus: 0.25
  gpu_memory: 2GB
  duration: 1m    # a guess; `submit --first 4` measures it
  timeout: 15m

budget: 3
