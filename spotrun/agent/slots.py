"""The places on an instance where a trial can run: its GPUs and a port of its own."""

import random
import socket
from dataclasses import dataclass

_PORTS = range(20_000, 29_000)  # below those that Linux hands to outgoing connections


@dataclass(frozen=True)
class Slot:
    gpus: list[str]
    port: int

    @property
    def env(self) -> dict[str, str]:
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
            "SPOTRUN_GPUS": str(len(self.gpus)),
            "MASTER_PORT": str(self.port),
            "PET_MASTER_PORT": str(self.port),
        }


def make_slots(gpus_of_slots: list[list[int]], devices: list[str] | None = None) -> list[Slot]:
    free_ports = filter(_is_free, random.sample(_PORTS, len(_PORTS)))
    return [
        Slot([devices[n] if devices else str(n) for n in gpus], next(free_ports))
        for gpus in gpus_of_slots
    ]


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
