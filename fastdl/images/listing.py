"""Lists folders of images, without litter and without going round in circles."""

import os
from collections.abc import Iterator, Sequence

_LITTER_FOLDERS = (".ipynb_checkpoints", "__MACOSX", ".AppleDouble", "@eaDir")


def is_litter(name: str) -> bool:
    """Left by Jupyter, macOS or a Synology server: stale copies, thumbnails, or metadata under an image's name."""
    return name.startswith("._") or name in _LITTER_FOLDERS


def leads_back(folder: str, above: Sequence[str]) -> bool:
    """Whether it is, or holds, one of the folders whose real paths are in `above`."""
    real = os.path.join(os.path.realpath(folder), "")
    return any(os.path.join(visited, "").startswith(real) for visited in above)


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder, with the names of its files. Links are followed, unless they lead to a folder on the way here.

    A folder that cannot be listed raises an error, where `os.walk` would lose its images without a word.
    """
    if leads_back(folder, above):
        return
    above = *above, os.path.realpath(folder)
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if is_folder(entry):
                folders.append(entry.path)
            else:
                files.append(entry.name)
    yield folder, files
    for inner in folders:
        yield from walk(inner, above)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """`is_dir` alone raises an error for a link to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
