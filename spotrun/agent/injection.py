"""Has a trial's Pythons load `injected/` as they start, in two ways, since each has a gap.

PYTHONPATH reaches any Python, unless the command replaces it. A .pth file survives that, but is
only in the environments that the agent knows of.
"""

import os
from contextlib import suppress
from pathlib import Path

from spotrun.agent.image import image_path

_INJECTED = Path(__file__).resolve().with_name("injected")

PTH = (
    f"import os, sys; 'SPOTRUN_PARAMS' in os.environ and os.path.isdir({str(_INJECTED)!a}) and "
    f"(sys.path.append({str(_INJECTED)!a}), __import__('spotrun_watch'))\n"
)


def on_python_path(env: dict[str, str]) -> dict[str, str]:
    folders = filter(None, [str(_INJECTED), env.get("PYTHONPATH")])
    return env | {"PYTHONPATH": os.pathsep.join(folders)}


def plant_in(prefix: Path) -> None:
    # In the sandbox, an environment outside the instance's folder is the user's own.
    if prefix.resolve().is_relative_to(image_path("").resolve()):
        for packages in prefix.glob("lib/python3*/site-packages"):
            with suppress(OSError):
                (packages / "spotrun.pth").write_text(PTH)
