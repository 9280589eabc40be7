"""What `query`, `push` and `pull` say when they cannot do their work."""

import errno
import os

import pytest

from abtrial.cli.query import query_command
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.views import VIEW_NAMES
from helpers.lakes import publish_rich, rich_run


@pytest.fixture
def published(data):
    publish_rich(Lake(data), rich_run(seeds=2, repeats=1))


def test_the_hint_and_the_help_name_every_view(published, abtrial):
    hint = abtrial("query", "SELECT * FROM nowhere").stderr.partition("The views are")[2]
    assert "gates" in VIEW_NAMES
    for name in VIEW_NAMES:
        assert name in hint and name in query_command.help


def test_a_push_from_a_read_only_folder_names_that_folder(
    published, abtrial, data, tmp_path, monkeypatch
):
    # The tests may run as root, whom no file mode stops.
    def refuse(folder):
        raise PermissionError(errno.EACCES, "Permission denied", str(folder.path / "lock"))

    monkeypatch.setattr(RunFolder, "owned", refuse)
    result = abtrial("push", tmp_path / "elsewhere")
    message = " ".join(result.stderr.split())
    assert result.exit_code == 2 and "Cannot write in the data folder" in message
    assert "elsewhere" not in message


def test_a_pull_into_a_read_only_folder_names_that_folder(
    published, abtrial, tmp_path, monkeypatch
):
    assert abtrial("push", tmp_path / "elsewhere").exit_code == 0
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    result = abtrial("pull", tmp_path / "elsewhere")
    assert result.exit_code == 2 and "Cannot pull into the data folder" in result.stderr
