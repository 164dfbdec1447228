name: cifar10
setup: |
  pip install -q -r requirements.txt
  python fetch.py
program: train.py

parameters:
  lr: [0.01, 0.03, 0.1]
  weight_decay: [1e-4, 5e-4]
  width: [32, 64]
  epochs: 30

metric: {name: val_acc, goal: maximize}
early_terminate: {type: hyperband, min_iter: 3}

trial:
  duration: 6m    # a guess; `submit --first 1` measures it
  timeout: 1h

budget: 3
