name: lightning
setup: pip install -q lightning scikit-learn
command: python train.py ${args} --checkpoints $SPOTRUN_CHECKPOINT
parameters:
  lr: [1e-3, 1e-2]
  epochs: 20
metric: {name: val_acc, goal: maximize}
env: {OMP_NUM_THREADS: 1}
trial: {gpus: 0.5}
budget: 1
