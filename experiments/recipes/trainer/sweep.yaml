name: trainer
setup: pip install -q torch transformers accelerate
command: >
  python train.py ${args} --output_dir $SPOTRUN_CHECKPOINT
  --eval_strategy epoch --save_strategy epoch --save_total_limit 2 --disable_tqdm true
parameters:
  learning_rate: [1e-4, 1e-3]
  num_train_epochs: 3
metric: {name: eval_accuracy, goal: maximize}
env: {OMP_NUM_THREADS: 1}
trial: {gpus: 0.5}
budget: 1
