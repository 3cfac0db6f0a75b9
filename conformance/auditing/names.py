"""Which tool a file of results belongs to, and which benchmark its rows are about."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from vnnkit.conformance.running.results import RESULTS
from vnnkit.kinds import VERSIONS

Folders = tuple[str, ...]
_YEAR = re.compile(r"^20\d\d_")


def plain(name: str) -> str:
    """A benchmark's name without its case, or the year that the competition puts before it."""
    return _YEAR.sub("", name).casefold()


def tool_names(root: Path, benchmarks: Mapping[Path, Collection[str]]) -> dict[Path, str]:
    """A name for each file below `root`, given the plain names of the benchmarks that its rows are about.

    Files have the same tool only if their folders are the same, but for one that is named after their benchmark.
    """
    if not root.is_dir():
        return {root: _own_name(root.parent) if root.name == RESULTS else root.name.partition(".")[0]}
    folders = {file: file.parent.relative_to(root).parts for file in benchmarks}
    owners = {file: _without_benchmark(folders[file], benchmarks[file]) for file in folders}
    if any(owners.values()) or len(owners) == 1:
        # Alone or among folders of tools, `cora/` is a tool, even if its results are on the benchmark cora.
        undated = {file: tuple(name for name in folders[file] if not _YEAR.match(name)) for file in folders}
        owners = {file: owner or undated[file][:1] for file, owner in owners.items()}
    distinct = set(owners.values())
    return {file: _shortest(owner, distinct) or _own_name(root) for file, owner in owners.items()}


def _without_benchmark(folders: Folders, benchmarks: Collection[str]) -> Folders:
    kept = list(folders)
    for place in reversed(range(len(kept))):
        if plain(kept[place]) in benchmarks:
            has_version = place + 1 < len(kept) and kept[place + 1] in VERSIONS
            del kept[place : place + 2 if has_version else place + 1]
            break
    return tuple(kept)


def _shortest(owner: Folders, owners: set[Folders]) -> str:
    """The first folder in which it differs from all other owners, or else all its folders."""
    for depth, folder in enumerate(owner):
        if not any(other != owner and folder in other for other in owners):
            return folder if len({other[:depth] for other in owners}) == 1 else "/".join(owner)
    return "/".join(owner)


def _own_name(folder: Path) -> str:
    """The folder's name, or the nearest above it that is not one of the competition's `<year>_<benchmark>`."""
    folder = folder.resolve()
    names = (each.name for each in (folder, *folder.parents))
    return next((name for name in names if name and name not in VERSIONS and not _YEAR.match(name)), "tool")
