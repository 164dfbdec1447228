folds: 3
model:
  _target_: sklearn.svm.SVC
  C: 1.0
  gamma: 0.001
