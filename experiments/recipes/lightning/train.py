"""An ordinary Lightning script, on scikit-learn's digits."""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (self.layers(batch[0]).argmax(1) == batch[1]).float().mean())

    def on_train_epoch_end(self):
        val_acc = self.trainer.callback_metrics["val_acc"]
        self.print(f"epoch={self.current_epoch + 1} val_acc={val_acc:.4f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=1e-2)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--checkpoints", type=Path, default="checkpoints")
arguments = parser.parse_args()

lightning.seed_everything(0)
images, labels = load_digits(return_X_y=True)
rows = list(zip((images / 16).astype("float32"), labels, strict=True))
saver = ModelCheckpoint(arguments.checkpoints, save_last=True, enable_version_counter=False)
trainer = lightning.Trainer(
    max_epochs=arguments.epochs,
    callbacks=[saver],
    enable_progress_bar=False,
    logger=False,
)
last = arguments.checkpoints / "last.ckpt"
loaders = DataLoader(rows[300:], 32, shuffle=True), DataLoader(rows[:300], 300)
trainer.fit(Classifier(arguments.lr), *loaders, ckpt_path=last if last.exists() else None)
