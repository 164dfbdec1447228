"""Finds a GPU by its name, as a shop, a person or nvidia-smi would write it."""

import difflib
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from spotrun.cost.gpus import GPUS, Gpu

_MEMORY = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?) ?g(?:i?b)?\b")
_FORM = re.compile(r"sxm\d?|hbm3e?|pci ?e")
_FILLER = re.compile(r"nvidia|geforce|tesla|blackwell|generation|founders|edition|gpu|[^a-z0-9]")
_ALIASES = {
    "8000": "quadro8000",
    "b300ac": "b300",
    "pro6000": "pro6000workstation",
    "quadroa6000": "a6000",
}
_GH200_BY_CPU_MEMORY = re.compile(r"gh200 (120|240|480) ?gb")  # nvidia-smi names it so.
_MIN_SHOWN_SHARE = 0.9  # ECC and the driver hide some of a card's memory.


class _Name(NamedTuple):
    full: str
    model: str  # This is the full name without RTX or GTX.
    memory_gb: float | None
    form: str | None


def find_gpu(written: str, among: Iterable[Gpu] = GPUS.values()) -> Gpu:
    """Return the GPU that a name means, or raise ValueError with suggestions."""
    wanted, known = _parse(written), {gpu: _parse(gpu.name) for gpu in among}
    model = _ALIASES.get(wanted.model, wanted.model)
    same_name = [gpu for gpu, name in known.items() if name.full == wanted.full]
    alike = same_name or [gpu for gpu, name in known.items() if name.model == model]
    found = [
        gpu
        for gpu in alike
        if wanted.memory_gb in (None, gpu.memory_gb)
        and (not wanted.form or known[gpu].form in (None, wanted.form))
    ]
    if len({gpu.memory_gb for gpu in found}) == 1:
        # Prefer the PCIe form, since that is the one that fits an ordinary machine.
        return next((gpu for gpu in found if known[gpu].form == "pcie"), found[0])
    if found:
        raise ValueError(f"`{written}` could be {_either(each.name for each in found)}. Say which.")
    if alike:
        sold = _either(dict.fromkeys(_with_memory(each) for each in alike))
        raise ValueError(f"`{written}` is not in the table. Did you mean {sold}?")
    near = [gpu for gpu, name in known.items() if len(model) > 2 and model in name.model]
    by_name = {key: gpu for gpu, name in known.items() for key in (name.full, name.model)}
    near = near or [by_name[key] for key in difflib.get_close_matches(wanted.full, by_name)]
    names = list(dict.fromkeys(each.name for each in near))[:5]
    hint = f"Did you mean {_either(names)}?" if names else "See `spotrun hardware --all`."
    raise ValueError(f"`{written}` is not in the table. {hint}")


def nominal_memory_gb(name: str, shown_gb: float | None) -> float | None:
    """Return the size that a card is sold as, from its name and the size that nvidia-smi shows."""
    try:
        listed_gb = find_gpu(name).memory_gb
    except ValueError:
        listed_gb = None
    if shown_gb is None:
        return listed_gb
    # Some names, such as the RTX 3060's, are shared by cards of different sizes.
    if listed_gb and _MIN_SHOWN_SHARE * listed_gb <= shown_gb <= listed_gb:
        return listed_gb
    return math.ceil(shown_gb)


def _parse(written: str) -> _Name:
    text = re.sub(r"[-_\s]+", " ", written.lower())
    text = _GH200_BY_CPU_MEMORY.sub("gh200 96gb", text)
    memory = _MEMORY.search(text)
    form = None
    if match := _FORM.search(text):
        form = "pcie" if match[0].startswith("pci") else "sxm"
    full = _FILLER.sub("", _FORM.sub("", _MEMORY.sub("", text)))
    return _Name(full, re.sub(r"[gr]tx", "", full), float(memory[1]) if memory else None, form)


def _with_memory(gpu: Gpu) -> str:
    return gpu.name if "GB" in gpu.name else f"{gpu.name} {gpu.memory_gb:g}GB"


def _either(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} or {last}" if others else last


def known_gpu(name: object) -> Gpu | None:
    with suppress(ValueError):
        return find_gpu(str(name)) if name else None
    return None
