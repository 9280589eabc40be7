"""`abtrial shell`."""

import signal
from collections.abc import Sequence

import click

from abtrial.cli.common import notify


@click.command("shell", context_settings={"allow_interspersed_args": False})
@click.argument("trial")
@click.argument("command", nargs=-1)
def shell_command(trial: str, command: Sequence[str]) -> None:
    """Open TRIAL's environment with the agent's changes applied, and no key.

    \b
    abtrial shell latest.domain-button-1
    abtrial shell latest.domain-button-1 pytest -q   (exits as the command does)
    """
    from abtrial.files.places import data_folder
    from abtrial.trial.shell import open_shell

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = command[1:] if command[:1] == ("--",) else command
    code = open_shell(data_folder(), trial, command, notify)
    raise click.exceptions.Exit(code if code >= 0 else 128 - code)
