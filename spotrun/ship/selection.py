"""Which files of the working folder are shipped."""

import os
import stat
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from spotrun import resources
from spotrun.errors import InputError
from spotrun.ship.ignoring import check_git_obeys, read_lines, read_rules

IGNORE_FILE = ".spotrunignore"
PULL_MARKER = ".spotrun-sweep"  # `pull` writes this beside the trials' folders.
_SECRETS = GitIgnoreSpec.from_lines(
    [".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", ".envrc"]
)
_VENV_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Selection:
    root: Path
    sizes: dict[str, int]  # by path, relative to the root
    left_out: list[str]  # virtual environments and .env files
    git_commit: str | None
    git_dirty: bool
    pulled: list[str] = field(default_factory=list)  # trials' folders that were left out

    @property
    def total_bytes(self) -> int:
        return sum(self.sizes.values())

    def links_to_outside(self) -> list[str]:
        outside = []
        for path in self.sizes:
            if os.path.islink(self.root / path):
                target = os.readlink(self.root / path)
                from_root = os.path.normpath(os.path.join(os.path.dirname(path), target))
                if os.path.isabs(target) or from_root.startswith(".."):
                    outside.append(path)
        return outside

    def largest(self, count: int) -> list[tuple[str, int]]:
        """Returns the largest files and folders in the root, with their sizes.

        A folder is replaced by the deepest entry inside it that makes up most of its size.
        """
        totals: Counter[str] = Counter()
        for path, size in self.sizes.items():
            parts = path.split("/")
            for depth in range(1, len(parts) + 1):
                totals["/".join(parts[:depth])] += size
        largest = []
        top_level = [(path, size) for path, size in totals.most_common() if "/" not in path]
        for top, size in top_level[:count]:
            inner = [each for each in totals if each.startswith(f"{top}/")]
            bulk = max([top, *(each for each in inner if totals[each] > 0.9 * size)], key=len)
            largest.append((bulk if bulk in self.sizes else f"{bulk}/", totals[bulk]))
        return largest


def select_files(root: Path) -> Selection:
    try:
        return _Selector(root).select()
    except OSError as error:
        raise unreadable(error) from error


def unreadable(error: OSError) -> InputError:
    return InputError(
        f"Cannot ship {error.filename}: {error.strerror}. Fix that, or list it in {IGNORE_FILE}."
    )


class _Selector:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._own_rules = read_rules(root / IGNORE_FILE)
        lines = read_lines(root / IGNORE_FILE)
        self._asked_for = [line[1:].strip() for line in lines if line.startswith("!")]
        self._left_out: set[str] = set()
        self._venvs: dict[str, bool] = {}
        self._pulled: set[str] = set()
        # SPOTRUN_HOME may be inside the folder. Its private key and its sweeps are not code.
        home = resources.home().resolve()
        names = ("ssh", "sandbox", "local", "work")
        own = [home / name for name in names if home.is_relative_to(root)]
        self._own_folders = tuple(f"{each.relative_to(root).as_posix()}/" for each in own)

    def select(self) -> Selection:
        root = self._root
        in_git = _is_in_git(root)
        sizes = {}
        for path in sorted(set(self._git_paths("") if in_git else self._walk("", []))):
            if not self._is_wanted(path):
                continue
            try:
                status = os.lstat(root / path)
            except (FileNotFoundError, NotADirectoryError):
                continue  # tracked, but deleted
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                sizes[path] = status.st_size
        left_out, pulled = sorted(self._left_out), sorted(self._pulled)
        if not in_git:
            return Selection(root, sizes, left_out, None, False, pulled)
        for file, base in _git_ignore_files(root, sizes):
            check_git_obeys(file, base, (root / path for path in sizes))
        commit = _git(root, "rev-parse", "--verify", "--quiet", "HEAD") or ""
        dirty = bool(_git(root, "status", "--porcelain", "."))
        return Selection(root, sizes, left_out, commit.strip() or None, dirty, pulled)

    def _git_paths(self, folder: str) -> Iterator[str]:
        command = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listing = _git(self._root / folder, *command)
        if listing is None:
            raise InputError(f"git cannot list {self._root / folder}. See what `git status` says.")
        for name in filter(None, listing.split("\0")):
            path = folder + name.rstrip("/")
            full = self._root / path
            # git lists a submodule, or a repository inside this one, as a single entry.
            if os.path.isdir(full) and not full.is_symlink():
                if (full / ".git").exists():
                    yield from self._git_paths(f"{path}/")
                elif not any(full.iterdir()) and self._is_wanted(f"{path}/"):
                    raise InputError(
                        f"The submodule {path} is empty. Run `git submodule update --init "
                        f"--recursive`, or list it in {IGNORE_FILE}."
                    )
            else:
                yield path

    def _walk(self, folder: str, rules: list[tuple[str, GitIgnoreSpec]]) -> Iterator[str]:
        rules = [(folder, read_rules(self._root / folder / ".gitignore")), *rules]
        for entry in list(os.scandir(self._root / folder)):
            is_folder = entry.is_dir(follow_symlinks=False)
            path = folder + entry.name + ("/" if is_folder else "")
            # The innermost .gitignore that has a matching line decides.
            matches = (spec.check_file(path.removeprefix(base)).include for base, spec in rules)
            if entry.name == ".git" or next((m for m in matches if m is not None), False):
                continue
            if not is_folder:
                yield path
            elif self._is_wanted(path):
                yield from self._walk(path, rules)

    def _is_wanted(self, path: str) -> bool:
        if self._own_rules.match_file(path) or path.startswith(self._own_folders):
            return False
        folders = [path[: at + 1] for at, letter in enumerate(path) if letter == "/"]
        if os.path.basename(path) == PULL_MARKER or any(map(self._is_pulled, folders)):
            return False
        unwanted = next(filter(self._is_venv, folders), None)
        if not unwanted and ".env" in path and _SECRETS.match_file(path):
            unwanted = path
        if not unwanted or self._is_asked_for(unwanted):
            return True
        self._left_out.add(unwanted)
        return False

    def _is_asked_for(self, path: str) -> bool:
        """Only a `!` line that names it counts: `!src/` is not meant for `src/.env`."""
        naming = [line for line in self._asked_for if Path(line).name == Path(path).name]
        return bool(naming) and GitIgnoreSpec.from_lines(naming).match_file(path)

    def _is_pulled(self, folder: str) -> bool:
        """Only a trial's folder counts, since `pull --to .` puts those among the code."""
        name = os.path.basename(folder.rstrip("/"))
        if len(name) < 4 or not name.isdigit():
            return False
        place = self._root / folder
        if folder not in self._pulled and os.path.isfile(place / "params.json"):
            has_the_layout = os.path.isfile(place / "log.txt") and os.path.isdir(place / "output")
            if has_the_layout or os.path.isfile(place.parent / PULL_MARKER):
                self._pulled.add(folder)
        return folder in self._pulled

    def _is_venv(self, folder: str) -> bool:
        if folder not in self._venvs:
            self._venvs[folder] = any(os.path.exists(self._root / folder / m) for m in _VENV_MARKS)
        return self._venvs[folder]


def _git_ignore_files(root: Path, paths: Iterable[str]) -> Iterator[tuple[Path, Path]]:
    """Yields git's ignore files for these paths, each with the folder its patterns start from."""
    top = next(folder for folder in [root, *root.parents] if (folder / ".git").exists())
    inner = {root / folder for folder in {os.path.dirname(path) for path in paths}}
    for folder in sorted({each for last in inner for each in [last, *last.parents]}):
        if folder.is_relative_to(top):
            yield folder / ".gitignore", folder
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    user_file = _git(top, "config", "--path", "core.excludesFile") or str(settings / "git/ignore")
    clone_file = _git(top, "rev-parse", "--git-path", "info/exclude") or ""
    for name in (user_file, clone_file):
        yield top / name.strip(), top


def _is_in_git(root: Path) -> bool:
    if not any((folder / ".git").exists() for folder in [root, *root.parents]):
        return False
    if _git(root, "rev-parse", "--git-dir") is None:
        # Walking instead would ship what the repository's outer rules keep private.
        raise InputError(
            f"{root} is in a git repository that git cannot read. Install git, or see what "
            "`git status` says there."
        )
    # A folder that its repository ignores is no part of it.
    return _git(root, "check-ignore", "--quiet", ".") is None or (root / ".git").exists()


def _git(folder: Path, *arguments: str) -> str | None:
    """Returns what git printed, or None if it failed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
