"""Copy the bundled experiment, and write new files without overwriting any."""

from collections.abc import Mapping
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.places import BUNDLED
from abtrial.files.trees import scan_folder
from abtrial.loading.starter import starter_path

_RUBRIC = "rubrics/standards.yaml"
_SEEDS = "seeds/frontend"


def copy_starter(folder: Path) -> Path:
    """Copy the starter with its seeds and rubric into `folder`, and return its experiment file."""
    experiment_file = starter_path().relative_to(BUNDLED)
    contents = {folder / _RUBRIC: (BUNDLED / _RUBRIC).read_bytes()}
    for subfolder in (experiment_file.parent, Path(_SEEDS)):
        for name, path in scan_folder(BUNDLED / subfolder).files.items():
            contents[folder / subfolder / name] = path.read_bytes()
    write_new(contents)
    return folder / experiment_file


def write_new(contents: Mapping[Path, bytes]) -> list[Path]:
    """Write the files that do not exist yet, and return their paths.

    Nothing is written if any file exists with other contents.
    """
    new_files = []
    try:
        for path, content in contents.items():
            if not (path.exists() or path.is_symlink()):
                new_files.append(path)
            elif not path.is_file() or path.read_bytes() != content:
                raise InputError(
                    f"{path} already exists and differs, so nothing was written. "
                    "Choose another folder, or move that file away."
                )
        for path in new_files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[path])
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    return new_files
