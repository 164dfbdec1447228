"""An ordinary Weights & Biases script: a linear model on scikit-learn's digits."""

import wandb
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier

wandb.login()
wandb.init(project="digits", config={"alpha": 1e-4, "epochs": 10})
images, labels = load_digits(return_X_y=True)
model = SGDClassifier(alpha=wandb.config.alpha, random_state=0)
for epoch in range(wandb.config.epochs):
    model.partial_fit(images[300:] / 16, labels[300:], classes=range(10))
    wandb.log({"epoch": epoch, "val/acc": model.score(images[:300] / 16, labels[:300])})
