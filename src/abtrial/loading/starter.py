"""The bundled experiment, and copies of it."""

from collections.abc import Mapping
from pathlib import Path

from abtrial.errors import InputError
from abtrial.files.places import BUNDLED
from abtrial.files.trees import scan

_STARTER = "experiments/skill-topology/experiment.yaml"


def starter_path() -> Path:
    """The bundled `experiment.yaml`."""
    return BUNDLED / _STARTER


def copy_starter(folder: Path) -> Path:
    """Copy the starter into `folder`, and return its experiment file."""
    contents = {
        folder / "rubrics/standards.yaml": (BUNDLED / "rubrics/standards.yaml").read_bytes()
    }
    for part in ("experiments/skill-topology", "seeds/frontend"):
        for name, path in scan(BUNDLED / part).files.items():
            contents[folder / part / name] = path.read_bytes()
    write_new(contents)
    return folder / _STARTER


def write_new(contents: Mapping[Path, bytes]) -> list[Path]:
    """Write the files that are absent, and return them; or none, if any would be overwritten."""
    try:
        absent = [path for path in contents if not (path.exists() or path.is_symlink())]
        for path, content in contents.items():
            if path not in absent and not (path.is_file() and path.read_bytes() == content):
                raise InputError(
                    f"{path} already exists and differs, so nothing was written. "
                    "Choose another folder, or move that file away."
                )
        for path in absent:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents[path])
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    return absent
