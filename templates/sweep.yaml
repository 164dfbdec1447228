# Check it with `spotrun plan`. Try it for free with `spotrun submit --sandbox`.
{{setup}}   # once on each instance
command: {{command}}

# Every combination is a trial. For a large space, add `method: bayes` and `run_cap: 40`.
parameters:
  lr: [1e-3, 3e-3, 1e-2]

# The script reports this by printing a line such as val_acc=0.91.
metric: {name: val_acc, goal: maximize}

# Files written to $SPOTRUN_OUTPUT are collected, and so are these.
outputs: ["*.pt"]

trial:
  gpus: 1       # 0.25 packs four trials on one GPU
  timeout: 1h

fleet:
  max_instances: 2

budget: 5       # USD
