"""Lets `git rev-parse HEAD` give the commit, although the code is shipped without its repository.

A wrapper answers that one question. A `.git` folder with only the commit's name in it would make
`git diff` report no changes, and would crash programs that handle a missing repository.
"""

import os
import shlex
import shutil
from pathlib import Path

# The values are written into the script, because programs often run git with few variables.
_WRAPPER = """#!/bin/bash
git={git} commit={commit} copies={copies}
export GIT_CEILING_DIRECTORIES={ceilings}

answer() (
  if [[ $1 == -C ]]; then CDPATH= cd -- "$2" && shift 2 || exit; fi
  [[ $1 == rev-parse && $(pwd -P) == "$copies"/* ]] || exit
  shift
  for word; do
    case $word in
      HEAD | @ | 'HEAD^{{commit}}') asked=yes ;;
      --short) commit=${{commit:0:7}} ;;
      --short=[4-9] | --short=[1-9][0-9]) commit=${{commit:0:${{word#*=}}}} ;;
      --verify | --quiet | -q) ;;
      *) exit 1 ;;
    esac
  done
  [[ $asked ]] && ! "$git" rev-parse --git-dir >/dev/null && echo "$commit"
)

asked=
answer "$@" 2>/dev/null || exec "$git" "$@"
"""


def with_git_commit(
    env: dict[str, str], folder: Path, code: Path, git: str | None = None
) -> dict[str, str]:
    """Returns `env` with the wrapper first on PATH. It may already be there.

    Args:
        env: The environment, with any commit in SPOTRUN_GIT_COMMIT.
        folder: The agent's folder. git does not look above it, where the user may have a
            repository that has nothing to do with the sweep.
        code: The shipped code, which has the trials' copies beside it.
        git: Where a container has git, or "" if it has none. The default is this machine's.
    """
    ceilings = [str(folder.resolve()), *env.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)]
    env = env | {"GIT_CEILING_DIRECTORIES": os.pathsep.join(dict.fromkeys(filter(None, ceilings)))}
    wrapper = folder / "git-wrapper/git"
    path = [each for each in os.get_exec_path(env) if each != str(wrapper.parent)]
    if git is None:
        git = shutil.which("git", path=os.pathsep.join(path))
    if not git or not env.get("SPOTRUN_GIT_COMMIT"):
        return env
    wrapper.parent.mkdir(exist_ok=True)
    script = _WRAPPER.format(
        git=shlex.quote(git),
        commit=shlex.quote(env["SPOTRUN_GIT_COMMIT"]),
        copies=shlex.quote(str(code.resolve().parent)),
        ceilings=shlex.quote(env["GIT_CEILING_DIRECTORIES"]),
    )
    wrapper.write_bytes(os.fsencode(script))
    wrapper.chmod(0o755)
    return env | {"PATH": os.pathsep.join([str(wrapper.parent), *path])}
