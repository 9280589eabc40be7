"""What a run leaves on this machine, and what it needs of it."""

import errno
import os
import resource
import shutil
import subprocess
import sys

import pytest

from abtrial.errors import remedy_for
from abtrial.files.places import CONTAINERS
from abtrial.model.variant import Plugin
from abtrial.sandbox.layout import plugin_folder_name
from helpers.running import run_one, shell


def test_read_only_folders_are_removed_for_a_user_who_is_not_root(tmp_path):
    root = tmp_path / "trial"
    (root / "go/pkg").mkdir(parents=True)
    (root / "go/pkg/file").touch()
    (root / "go/pkg").chmod(0o555)
    (root / "go").chmod(0o000)
    command = [sys.executable, "-IS", CONTAINERS / "exec_server.py", "local", root]
    if os.getuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions, and `setpriv` is not there to change that")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
    assert not root.exists()


def test_a_run_raises_a_low_limit_on_open_files(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        run_one(tmp_path, shell("true"))
        raised = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert raised >= 1024


def test_running_out_of_open_files_is_not_blamed_on_the_disk():
    assert "limits.concurrency" in remedy_for(OSError(errno.EMFILE, "Too many open files"))


@pytest.mark.parametrize(
    ("origin", "path", "folder"),
    [
        ("/home/me/fruitguard", "", "fruitguard"),
        ("/home/me/market", "plugins/hookify", "hookify"),
        ("git@example.org:guard.git", "", "guard"),
        ("/home/me/guard (2)", "", "guard--2-"),
        ("/home/me/guard/.git", "", "named"),
    ],
)
def test_a_plugin_keeps_its_folders_name_where_a_shell_can_take_it(origin, path, folder):
    assert plugin_folder_name(Plugin(digest="d", origin=origin, path=path, name="named")) == folder
