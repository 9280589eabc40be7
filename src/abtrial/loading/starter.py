"""Locate the bundled experiment, which the demo runs and `init` copies."""

from pathlib import Path

from abtrial.files.places import BUNDLED


def starter_path() -> Path:
    """Return the path of the bundled `experiment.yaml`."""
    return BUNDLED / "experiments/skill-topology/experiment.yaml"
