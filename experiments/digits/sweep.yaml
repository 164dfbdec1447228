name: digits
setup: pip install -q -r requirements.txt
command: python train.py --lr ${lr} --width ${width} --activation ${activation} --epochs ${epochs}

parameters:
  lr: [1e-3, 1e-2, 1e-1]
  width: [32, 128]
  activation: [relu, tanh]
  epochs: 30

metric: {name: val_acc, goal: maximize}
env: {OMP_NUM_THREADS: 1, OPENBLAS_NUM_THREADS: 1}

trial:
  gpus: 0.25      # shows packing; NumPy uses no GPU, so on AWS add --set trial.gpus=0
  duration: 5s
  timeout: 5m

fleet:
  max_instances: 2

budget: 1
