name: torchrun
setup: pip install -q torch scikit-learn
command: torchrun --nproc-per-node $SPOTRUN_GPUS train.py ${args}
parameters:
  lr: [0.03, 0.1]
  epochs: 20
metric: {name: val_acc, goal: maximize}
env: {OMP_NUM_THREADS: 1}
trial: {gpus: 2}
fleet: {instance_types: g4dn.12xlarge}    # four GPUs, so both trials share one instance
budget: 2
