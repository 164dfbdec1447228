"""Works out how a project is installed, and whether it needs a GPU."""

import os
import re
import sys
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import tomllib

from spotrun.planning.starter.code import Code
from spotrun.planning.starter.guess import Draft, Guess, quoted

# A name that is not listed is never installed, as a stranger may own it on PyPI.
_SAME_NAME = """
    accelerate albumentations catboost click datasets diffusers einops evaluate fire flax gymnasium
    h5py jax joblib keras lightgbm lightning matplotlib mlflow numpy omegaconf optax pandas peft
    polars rich safetensors scipy seaborn sentencepiece tensorboard tensorboardX tensorflow tiktoken
    timm tokenizers torch torchaudio torchmetrics torchvision tqdm transformers trl typer tyro wandb
    xgboost
"""
_DISTRIBUTIONS = {name: name for name in _SAME_NAME.split()} | {
    "PIL": "pillow",
    "absl": "absl-py",
    "cv2": "opencv-python-headless",
    "hydra": "hydra-core",
    "pytorch_lightning": "pytorch-lightning",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_FIND_A_GPU = {"accelerate", "jax", "keras", "lightning", "pytorch_lightning", "tensorflow"}
# uv removes whatever the project does not list, so it must never be aimed at another environment.
_UV = """command -v uv || pip install uv
{sync}
source .venv/bin/activate
"""
_POETRY = """python -m venv "$SPOTRUN_SCRATCH/poetry"
"$SPOTRUN_SCRATCH/poetry/bin/pip" install poetry
python -m venv .venv
source .venv/bin/activate
"$SPOTRUN_SCRATCH/poetry/bin/poetry" install{options}
"""
# The cache of packages is private, because conda's is not safe for two installations at once.
# The PATH is set at the end, because `activate` only replaces an active conda environment's
# entry, which is behind the venv that spotrun made.
_CONDA = """prefix=$SPOTRUN_SCRATCH/environment
export CONDA_PKGS_DIRS=$SPOTRUN_SCRATCH/packages CONDA_REGISTER_ENVS=false
if command -v conda && ! command -v micromamba; then
  conda env create --quiet --prefix "$prefix" --file {file}
  eval "$(conda shell.bash activate "$prefix")"
else
  if ! command -v micromamba; then
    releases=https://github.com/mamba-org/micromamba-releases/releases
    curl -fsSL --retry 3 --create-dirs -o "$SPOTRUN_SCRATCH/bin/micromamba" \\
      "$releases/latest/download/micromamba-linux-$(uname -m | sed s/x86_64/64/)"
    chmod +x "$SPOTRUN_SCRATCH/bin/micromamba"
    export PATH=$SPOTRUN_SCRATCH/bin:$PATH MAMBA_ROOT_PREFIX=$SPOTRUN_SCRATCH/mamba
  fi
  micromamba create --yes --prefix "$prefix" --file {file}
  eval "$(micromamba shell activate --shell bash --prefix "$prefix")"
fi
unset VIRTUAL_ENV
PATH=$prefix/bin:$PATH
"""
_CONDA_FILES = ("environment.yml", "environment.yaml", "conda.yaml", "conda.yml")


def choose_setup(code: Code, shipped: Collection[str], draft: Draft) -> None:
    setup = _with_uv(code, shipped, draft) or _from_files(code, shipped, draft)
    setup = setup or _from_imports(code, draft)
    if setup:
        draft.keys["setup"] = setup


def _with_uv(code: Code, shipped: Collection[str], draft: Draft) -> Guess | None:
    project = _pyproject(code.root) if "pyproject.toml" in shipped else {}
    sync = "UV_PROJECT_ENVIRONMENT=.venv uv sync"
    if re.search(r"(?m)^# /// script$", _text(code.root / code.script)):
        sync = f"VIRTUAL_ENV=.venv uv sync --active --script {quoted(code.script)}"
        reason = f"{code.script} lists its own dependencies"
    elif "uv.lock" in shipped:
        sync, reason = f"{sync} --frozen", "the project has uv.lock"
    elif "project" in project and (_is_for("uv", project) or os.path.isfile(code.root / "uv.lock")):
        reason = "pyproject.toml is for uv"
        draft.checks.append(
            "No uv.lock is shipped, so each machine may install different versions. "
            "Run `uv lock`, and make sure that the file is not ignored."
        )
    else:
        return None
    pinned = re.match(r"3(\.\d+)+t?(?!\S)", _text(code.root / ".python-version"))
    if pinned and ".python-version" not in shipped:
        sync += f" --python {pinned[0]}"
        reason += ", and .python-version is ignored"
    return Guess(_UV.format(sync=sync), reason)


def _from_files(code: Code, shipped: Collection[str], draft: Draft) -> Guess | None:
    project = _pyproject(code.root) if "pyproject.toml" in shipped else {}
    has_src = any(file.startswith("src/") for file in shipped)
    if "poetry.lock" in shipped or _is_for("poetry", project):
        lines = _POETRY.format(options="" if has_src else " --no-root")
        return Guess(lines, "pyproject.toml is for Poetry")
    is_package = "project" in project or "setup.py" in shipped
    conda_file = next((file for file in _CONDA_FILES if file in shipped), None)
    if conda_file and "requirements.txt" in _text(code.root / conda_file):
        return _with_conda(code, conda_file, draft)
    for folder in PurePosixPath(code.script).parents:
        file = str(folder / "requirements.txt")
        if file in shipped:
            is_in_src = is_package and has_src and not code.script.startswith("src/")
            line = f"pip install -r {quoted(file)}{' -e .' if is_in_src else ''}"
            return Guess(line, f"the project has {file}")
    if conda_file:
        return _with_conda(code, conda_file, draft)
    listed = project.get("project")
    needs = listed.get("dependencies") if isinstance(listed, dict) else None
    # pip refuses to build a folder of scripts that was never meant to be a package.
    if isinstance(needs, list) and needs and "build-system" not in project and not has_src:
        return Guess(f"pip install {' '.join(map(quoted, needs))}", "pyproject.toml lists these")
    return Guess("pip install -e .", "the project is a package") if is_package else None


def _with_conda(code: Code, file: str, draft: Draft) -> Guess:
    if re.search(r"(?m)^variables:", _text(code.root / file)):
        draft.checks.append(f"Trials do not get the `variables` of {file}. Copy them to `env`.")
    return Guess(_CONDA.format(file=file), f"the project has {file}")


def _is_for(tool: str, project: dict[str, Any]) -> bool:
    tools = project.get("tool")
    return isinstance(tools, dict) and tool in tools


def _text(file: Path) -> str:
    """Return the start of a file, or nothing if it cannot be read."""
    if not os.path.isfile(file):
        return ""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(2**20)
    except OSError:
        return ""


def _pyproject(root: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _from_imports(code: Code, draft: Draft) -> Guess | None:
    packages = code.packages - set(sys.stdlib_module_names)
    if "transformers" in packages and code.calls(r"\w*Trainer"):
        packages |= {"accelerate", "torch"}
    if code.calls("SummaryWriter") and "tensorboardX" not in packages:
        packages.add("tensorboard")
    if unknown := sorted(packages - set(_DISTRIBUTIONS)):
        draft.checks.append(f"The code imports {', '.join(unknown)}. Install that in `setup`.")
    names = sorted(_DISTRIBUTIONS[name] for name in packages if name in _DISTRIBUTIONS)
    reason = "the code imports these, and no file lists their versions"
    return Guess(f"pip install {' '.join(names)}", reason) if names else None


def choose_gpus(code: Code) -> Guess:
    if node := code.mentions(r"(?i)cuda(:\d*)?|gpu|gpu_hist|accelerator|device_map"):
        return Guess(1, f"{code.place(node)} asks for a GPU")
    finders = code.packages & _FIND_A_GPU
    if code.calls(r"\w*Trainer|PPO|SAC|DQN|YOLO"):
        finders |= code.packages & {"transformers", "trl", "stable_baselines3", "ultralytics"}
    if finders:
        return Guess(1, f"{min(finders)} uses a GPU if there is one")
    if "torch" in code.packages and code.mentions("device"):
        return Guess(1, "the script chooses a device for PyTorch")
    if not code.tree.body or any(re.match("cu(py|ml|df)", name) for name in code.packages):
        return Guess(1, "most training needs a GPU")
    return Guess(0, "nothing in the code asks for a GPU")
