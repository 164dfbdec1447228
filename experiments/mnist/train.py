"""Trains a two-hidden-layer network on MNIST. A trial is too short to need a checkpoint.

It also runs without spotrun: python fetch.py && python train.py --lr 0.001
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=20)
    return parser.parse_args()


def network(width: int, dropout: float) -> nn.Module:
    def layer(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout))

    return nn.Sequential(layer(784), layer(width), nn.Linear(width, 10))


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    # All of it stays on the GPU, in under 200 MB, so four trials need few CPUs.
    with np.load("mnist.npz") as data:
        images = torch.from_numpy(data["images"]).to(DEVICE) / 255
        labels = torch.from_numpy(data["labels"]).to(DEVICE)
    order = torch.randperm(len(labels)).to(DEVICE)
    validation, training = order.tensor_split([len(order) // 10])

    model = network(arguments.width, arguments.dropout).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), arguments.lr)
    for epoch in range(1, arguments.epochs + 1):
        model.train()
        for batch in training[torch.randperm(len(training))].split(arguments.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            is_right = model(images[validation]).argmax(1) == labels[validation]
        print(f"epoch={epoch} val_acc={is_right.float().mean():.4f}")

    if output := os.environ.get("SPOTRUN_OUTPUT"):
        torch.save(model.state_dict(), Path(output, "model.pt"))


if __name__ == "__main__":
    main()
