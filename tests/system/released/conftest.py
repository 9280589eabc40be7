import shutil

import pytest

from released.observe import HERE, stored


@pytest.fixture
def project(tmp_path):
    """The files that the stored runs came from, now at another path."""
    return shutil.copytree(HERE / "project", tmp_path / "moved")


@pytest.fixture
def runs(data):
    """Makes the released data folder the test's own, and gives its runs' ids by name."""
    shutil.copytree(HERE / "data", data)
    return stored("contents")["runs"]
