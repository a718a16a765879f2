"""Reading, storing and removing the files of a recipe cache, under the locks that the bridge takes.

An entry is two files: the recipe, and its metadata. A writer locks the metadata file, writes the
recipe, and writes the metadata last. Until the metadata is there, the entry does not exist.
"""

from __future__ import annotations

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import WaitTimeout
from pytest_npudebug.gaudi.locks import flocked
from pytest_npudebug.gaudi.recipes import (
    ENTRY_FILE,
    MAGIC,
    MAX_METADATA,
    RECIPE,
    Recipe,
    parse_metadata,
)
from pytest_npudebug.system.debug_log import ignoring
from pytest_npudebug.system.unpatched import Path, hashlib, json, os

_EVICTION_LOCK = "eviction.lock"
#: The metadata notes this many characters of a key, so that it stays under `MAX_METADATA`.
_MAX_KEY = 4096


def entries_in(folder: Path) -> list[Recipe]:
    """An entry for each recipe file of the folder itself, whole or not."""
    paths = files.walk(folder, 0, named=lambda name: name.endswith(RECIPE))
    return [Recipe(path) for path in paths]


def read(entry: Recipe, timeout: float) -> bytes | None:
    """The entry's recipe, once its writer has finished. None unless it is whole."""
    with flocked(entry.metadata, timeout, create=False) as descriptor:
        if descriptor is None:
            return None
        return _read_locked(entry, descriptor)


def _read_locked(entry: Recipe, descriptor: int) -> bytes | None:
    metadata = os.pread(descriptor, MAX_METADATA, 0)
    if not metadata or entry.path.is_symlink() or not entry.path.is_file():
        return None
    try:
        recipe = entry.path.read_bytes()
    except FileNotFoundError:  # The bridge's delete-on-start takes no lock.
        return None
    fields = parse_metadata(metadata)
    if fields is None:  # A real bridge wrote it, so there is no digest to check.
        return recipe or None
    if fields.get("sha256") != hashlib.sha256(recipe).hexdigest():
        return None
    return recipe


def store(entry: Recipe, key: str, recipe: bytes, timeout: float) -> bytes:
    """Write the entry, and return the recipe that it holds. The first writer wins."""
    entry.path.parent.mkdir(parents=True, exist_ok=True)
    with flocked(entry.metadata, timeout, create=True) as descriptor:
        assert descriptor is not None
        first = _read_locked(entry, descriptor)
        if first is not None:
            return first
        os.ftruncate(descriptor, 0)
        entry.path.unlink(missing_ok=True)
        with entry.path.open("xb") as file:
            file.write(recipe)
        fields = {
            "format": 1,
            "key": key[:_MAX_KEY],
            "size": len(recipe),
            "sha256": hashlib.sha256(recipe).hexdigest(),
        }
        os.pwrite(descriptor, MAGIC + json.dumps(fields).encode(), 0)
    return recipe


def evict(new: Recipe, size_mb: int, timeout: float) -> None:
    """Remove the oldest entries beside the new one, down to 99% of the limit.

    Unlike the bridge, this never removes the new entry, and never waits for one that is in use.
    """
    folder = new.path.parent
    with flocked(folder / _EVICTION_LOCK, timeout, create=True):
        sizes = {
            entry: entry.size for entry in entries_in(folder) if files.length_of(entry.metadata)
        }
        excess = sum(sizes.values()) - size_mb * files.MIB * 99 // 100
        if excess <= 0:
            return
        for entry in sorted(sizes, key=lambda entry: files.modified(entry.path)):
            if excess > 0 and entry != new:
                with ignoring(WaitTimeout, doing="evict a recipe that is in use"):
                    remove(entry, timeout=0)
                    excess -= sizes[entry]


def remove(entry: Recipe, timeout: float) -> None:
    """Remove an entry once its writer has finished. A real writer aborts if its files go."""
    if entry.metadata.is_symlink():
        entry.metadata.unlink()
    # Missing metadata is created, so that no writer can start between the look and the removal.
    with flocked(entry.metadata, timeout, create=not entry.metadata.exists()) as descriptor:
        if descriptor is None:
            return
        entry.path.unlink(missing_ok=True)
        if entry.unfinished_metadata:
            entry.unfinished_metadata.unlink(missing_ok=True)
        entry.metadata.unlink(missing_ok=True)


def empty(folder: Path, timeout: float) -> None:
    """Remove all that the folder holds. Links are never followed."""
    for found in files.entries(folder):
        path = Path(found.path)
        with ignoring(FileNotFoundError, doing="remove a file of the recipe cache"):
            if found.is_dir(follow_symlinks=False):
                _remove_subfolder(path, timeout)
            elif found.is_file(follow_symlinks=False) and ENTRY_FILE.fullmatch(found.name):
                remove(Recipe.of(path), timeout)
            else:
                path.unlink()


def _remove_subfolder(folder: Path, timeout: float) -> None:
    empty(folder, timeout)
    # A rank's folder stays: a running bridge does not make it again, and would store nothing more.
    is_of_a_rank = folder.name.isdigit()
    if not is_of_a_rank and not files.entries(folder):
        folder.rmdir()
