"""Trains a six-layer convnet on CIFAR-10, with a checkpoint and one val_acc for each epoch.

It also runs without spotrun: python fetch.py && python train.py --lr 0.1
"""

import argparse
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 128
SHIFT = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--weight_decay", type=float, default=5e-4)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--mirror", type=float, default=0.5, help="the share of images to flip")
    parser.add_argument("--epochs", type=int, default=30)
    return parser.parse_args()


def network(width: int) -> nn.Module:
    def convolution(inputs: int, outputs: int) -> list[nn.Module]:
        filters = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [filters, nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = []
    for inputs, outputs in [(3, width), (width, 2 * width), (2 * width, 4 * width)]:
        layers += [*convolution(inputs, outputs), *convolution(outputs, outputs), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * 4 * 4, 10))


def augmented(images: torch.Tensor, mirror: float) -> torch.Tensor:
    top, left = torch.randint(2 * SHIFT + 1, [2]).tolist()
    shifted = nn.functional.pad(images, [SHIFT] * 4)[..., top : top + 32, left : left + 32]
    is_flipped = torch.rand(len(images), 1, 1, 1, device=DEVICE) < mirror
    return torch.where(is_flipped, shifted.flip(3), shifted)


@torch.no_grad()
def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
    return int((guesses == labels).sum()) / len(labels)


def save(file: Path, state: dict[str, object]) -> None:
    """Writes beside the old checkpoint and then replaces it, so that one is always whole."""
    unfinished = file.with_name("unfinished.pt")
    torch.save(state, unfinished)
    unfinished.replace(file)


def main() -> None:
    arguments = parse_arguments()
    asked_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())

    torch.manual_seed(0)
    with np.load("cifar10.npz") as data:
        images = torch.from_numpy(data["images"]).to(DEVICE) / 255
        labels = torch.from_numpy(data["labels"]).to(DEVICE)
    order = torch.randperm(len(labels)).to(DEVICE)
    validation, training = order.tensor_split([len(order) // 10])

    model = network(arguments.width).to(DEVICE)
    optimizer = torch.optim.SGD(
        model.parameters(), arguments.lr, 0.9, weight_decay=arguments.weight_decay, nesterov=True
    )
    steps = arguments.epochs * len(training.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, arguments.lr, steps, pct_start=0.1)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

    done = 0
    folder = os.environ.get("SPOTRUN_CHECKPOINT")
    checkpoint = Path(folder, "state.pt") if folder else None
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=DEVICE)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["epoch"]
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, arguments.epochs + 1):
        torch.manual_seed(epoch)  # so a resumed run sees the batches of an undisturbed one
        model.train()
        for batch in training[torch.randperm(len(training))].split(BATCH):
            if asked_to_stop.is_set():  # the rest of an epoch could outlast the grace period
                sys.exit(f"stopping; epoch {epoch - 1} was the last")
            optimizer.zero_grad()
            logits = model(augmented(images[batch], arguments.mirror))
            nn.functional.cross_entropy(logits, labels[batch]).backward()
            optimizer.step()
            schedule.step()

        val_acc = accuracy(model.eval(), images[validation], labels[validation])
        print(f"epoch={epoch} val_acc={val_acc:.4f}")
        with open(os.environ.get("SPOTRUN_METRICS", os.devnull), "a") as metrics:
            print(json.dumps({"step": epoch, "val_acc": val_acc}), file=metrics)
        if checkpoint:
            save(checkpoint, {"epoch": epoch} | {name: parts[name].state_dict() for name in parts})

    if output := os.environ.get("SPOTRUN_OUTPUT"):
        torch.save(model.state_dict(), Path(output, "model.pt"))


if __name__ == "__main__":
    main()
