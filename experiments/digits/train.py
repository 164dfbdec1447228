"""Trains a one-hidden-layer network on scikit-learn's 8x8 handwritten digits.

It also runs without spotrun: python train.py --lr 0.1
"""

import argparse
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

Weights = dict[str, np.ndarray]

BATCH = 32
MOMENTUM = 0.9
VALIDATION = 450


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--activation", choices=["relu", "tanh"], default="relu")
    parser.add_argument("--epochs", type=int, default=30)
    return parser.parse_args()


def initial_weights(width: int) -> Weights:
    random = np.random.default_rng(0)
    return {
        "w1": random.normal(0, (2 / 64) ** 0.5, (64, width)),
        "b1": np.zeros(width),
        "w2": random.normal(0, (1 / width) ** 0.5, (width, 10)),
        "b2": np.zeros(10),
    }


def forward(weights: Weights, images: np.ndarray, activation: str) -> tuple[np.ndarray, np.ndarray]:
    """The hidden layer, and each class's probability."""
    hidden = images @ weights["w1"] + weights["b1"]
    hidden = np.maximum(hidden, 0) if activation == "relu" else np.tanh(hidden)
    logits = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def gradients(weights: Weights, images: np.ndarray, labels: np.ndarray, activation: str) -> Weights:
    hidden, probabilities = forward(weights, images, activation)
    at_logits = (probabilities - np.eye(10)[labels]) / len(labels)
    slope = hidden > 0 if activation == "relu" else 1 - hidden**2
    at_hidden = at_logits @ weights["w2"].T * slope
    return {
        "w1": images.T @ at_hidden,
        "b1": at_hidden.sum(axis=0),
        "w2": hidden.T @ at_logits,
        "b2": at_logits.sum(axis=0),
    }


def save(file: Path, epoch: int, weights: Weights, velocity: Weights) -> None:
    """Writes beside the old checkpoint and then replaces it, so that one is always whole."""
    unfinished = file.with_name("unfinished.npz")
    np.savez(unfinished, epoch=epoch, **weights, **{f"v_{k}": v for k, v in velocity.items()})
    unfinished.replace(file)


def main() -> None:
    arguments = parse_arguments()
    asked_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())

    images, labels = load_digits(return_X_y=True)
    images = images / 16
    order = np.random.default_rng(0).permutation(len(labels))
    validation, training = order[:VALIDATION], order[VALIDATION:]

    weights = initial_weights(arguments.width)
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    done = 0
    folder = os.environ.get("SPOTRUN_CHECKPOINT")
    checkpoint = Path(folder, "state.npz") if folder else None
    if checkpoint and checkpoint.exists():
        with np.load(checkpoint) as saved:
            done = int(saved["epoch"])
            weights = {name: saved[name] for name in weights}
            velocity = {name: saved[f"v_{name}"] for name in weights}
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, arguments.epochs + 1):
        # Seeded by the epoch, so a resumed run equals an undisturbed one.
        shuffled = np.random.default_rng(epoch).permutation(training)
        for batch in np.array_split(shuffled, len(shuffled) // BATCH):
            slopes = gradients(weights, images[batch], labels[batch], arguments.activation)
            for name, slope in slopes.items():
                velocity[name] = MOMENTUM * velocity[name] - arguments.lr * slope
                weights[name] += velocity[name]

        probabilities = forward(weights, images[validation], arguments.activation)[1]
        accuracy = float((probabilities.argmax(axis=1) == labels[validation]).mean())
        print(f"epoch={epoch} val_acc={accuracy:.4f}")
        with open(os.environ.get("SPOTRUN_METRICS", os.devnull), "a") as metrics:
            print(json.dumps({"step": epoch, "val_acc": accuracy}), file=metrics)
        if checkpoint:
            save(checkpoint, epoch, weights, velocity)
        if asked_to_stop.is_set():
            sys.exit("saved, and stopping early")

    if output := os.environ.get("SPOTRUN_OUTPUT"):
        np.savez(Path(output, "model.npz"), **weights)


if __name__ == "__main__":
    main()
