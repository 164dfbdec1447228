"""An instance's Python: it sees the caller's packages, and installs only into itself."""

import importlib.util
import os
import site
import sys
import venv
from pathlib import Path

from spotrun.agent.environment import write_layers, write_pip_launchers


def layered_venv(folder: Path) -> Path:
    can_borrow_pip = importlib.util.find_spec("pip") is not None
    venv.create(folder, symlinks=True, with_pip=not can_borrow_pip)
    if can_borrow_pip:
        write_pip_launchers(folder)
    packages = [*site.getsitepackages(), site.getusersitepackages()]
    extra = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    layers = [path for path in [*extra, *packages] if path and path in sys.path]
    write_layers(folder, layers)
    return folder
