name: hydra
setup: pip install -q hydra-core scikit-learn
command: python train.py model.C=${model.C} model.gamma=${model.gamma} hydra.run.dir=$SPOTRUN_OUTPUT
parameters:
  model.C: 10.0
  model.gamma: [1e-5, 1e-3]
metric: {name: val_acc, goal: maximize}
trial: {gpus: 0}
budget: 1
