"""The `abtrial` command. Each subcommand is imported only when it is named."""

import atexit
import errno
import gc
import importlib
import io
import os
import sys
import traceback
from typing import Any

import click

from abtrial.errors import CRASHED, AbtrialError, is_interrupt, remedy_for
from abtrial.text import printable

# By purpose. name: (module in this package, the line in `abtrial --help`)
GROUPS = {
    "Get started": {
        "demo": ("run", "Rehearse the bundled experiment end to end."),
        "init": ("init", "Start an experiment from your skills and prompts."),
        "seeds": ("seeds", "Validate seeds, or make them from commits or sessions."),
        "doctor": ("doctor", "Check engine, image and credentials."),
    },
    "Run": {
        "plan": ("plan", "Show an experiment's cost, and what it can detect."),
        "run": ("run", "Run an experiment."),
        "resume": ("run", "Finish or extend a run."),
        "import": ("import_", "Make a run from transcripts recorded elsewhere."),
    },
    "Read the result": {
        "runs": ("runs", "List runs."),
        "compare": ("compare", "Give the verdict, and what lies behind it."),
        "report": ("report", "Write the report."),
        "show": ("show", "Read one transcript, or follow a running trial."),
        "shell": ("shell", "Open a trial's environment as the agent left it."),
    },
    "Correct scores": {
        "rescore": ("rescore", "Apply changed rules or rubric to saved transcripts."),
        "review": ("review", "Settle disputed scores."),
    },
    "Automate": {
        "gate": ("gate", "Turn the verdict into an exit code."),
        "nightly": ("nightly", "Run and gate experiments, and post one alert."),
        "acknowledge": ("nightly", "Accept a night's alarm."),
        "serve": ("serve", "Serve the results, Prefect's UI and the schedules."),
    },
    "Keep and share data": {
        "query": ("query", "Run SQL over the results."),
        "export": ("data", "Write the current tables, for a data team."),
        "push": ("data", "Mirror results and reports to a folder or bucket."),
        "pull": ("data", "Mirror them from one."),
        "prune": ("data", "Drop old raw output, and never results."),
        "clean": ("clean", "Remove stale images and containers."),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
INTERRUPTED, PIPE_CLOSED = 130, 141
_REMEDIES = {
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST),
        "Correct that or, if it is the data folder, set ABTRIAL_DATA to one that you can write to.",
    ),
    **{
        number: remedy_for(OSError(number, ""))
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)
    },
}


class Commands(click.Group):
    """Finds command NAME as `NAME_command` in its module, and turns our errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"abtrial.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in group.items()])

    def main(self, *args: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        gc.set_threshold(100_000)  # at the default, collecting is a fifth of the imports' time
        atexit.register(gc.freeze)  # and half a second of the exit
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        """Exit code 1 means a failed gate, so nothing else may end with it, as by default."""
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.UsageError):
            raise
        except AbtrialError as error:
            message, code = str(error), error.exit_code
        except (KeyboardInterrupt, click.Abort):
            message, code = "Interrupted.", INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
            raise click.exceptions.Exit(PIPE_CLOSED) from None
        except Exception as error:
            message, code = _unexpected(error)
        click.echo(f"Error: {printable(message)}", err=True)
        raise click.exceptions.Exit(code)


def _unexpected(error: Exception) -> tuple[str, int]:
    if is_interrupt(error):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, OSError) and error.errno in _REMEDIES:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. {_REMEDIES[error.errno]}", AbtrialError.exit_code
    details = "".join(traceback.format_exception(error))
    return f"abtrial failed, and decided nothing. Please report this:\n{details}", CRASHED


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="abtrial")
def main() -> None:
    """Did this change to your agent's set-up make it better, worse or neither?"""
