name: wandb
setup: pip install -q wandb scikit-learn
command: python train.py
parameters:
  alpha: {values: [1e-3, 1.0]}
metric: {name: val/acc, goal: maximize}
trial: {gpus: 0}
budget: 1
