"""Data-parallel training on scikit-learn's digits, which saves when it is asked to stop."""

import argparse
import os
import signal
import threading
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()
asked_to_stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())

has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
distributed.init_process_group("nccl" if has_gpus else "gloo")
is_first = distributed.get_rank() == 0

images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
training = TensorDataset(images[300:], labels[300:])
sampler = DistributedSampler(training)
loader = DataLoader(training, 32, sampler=sampler, num_workers=1, persistent_workers=True)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
checkpoint, done = Path(os.environ.get("SPOTRUN_CHECKPOINT", "."), "state.pt"), 0
if checkpoint.exists():
    done, weights = torch.load(checkpoint, map_location=device)
    model.load_state_dict(weights)
    print(f"resuming after epoch {done}")
parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), arguments.lr)

for epoch in range(done + 1, arguments.epochs + 1):
    sampler.set_epoch(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(parallel(inputs.to(device)), targets.to(device)).backward()
        optimizer.step()
    if is_first:
        is_right = model(images[:300].to(device)).argmax(1).cpu() == labels[:300]
        print(f"epoch={epoch} val_acc={is_right.float().mean():.4f}")
        torch.save((epoch, model.state_dict()), checkpoint)
    # The signal reaches the ranks at different moments, so they agree on when to leave.
    votes = torch.tensor(int(asked_to_stop.is_set()), device=device)
    distributed.all_reduce(votes)
    if votes:
        break
distributed.destroy_process_group()
