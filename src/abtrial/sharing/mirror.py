"""Mirroring lake and reports. A run's `runs` file goes last, so it is whole or absent."""

import hashlib
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from abtrial.errors import DamagedFile, InputError
from abtrial.files.data_folder import claim
from abtrial.model.redaction import redact_definition
from abtrial.report.home import write_home
from abtrial.report.html import write_report
from abtrial.store.destination import may_replace
from abtrial.store.files import Layout, revision_of, run_of
from abtrial.store.folder import RunFolder
from abtrial.store.lake import Lake
from abtrial.store.remote import RemoteFolder, local
from abtrial.store.revision import regenerate
from abtrial.store.schema import GATES, RUNS, TABLES
from abtrial.trial.saved import owning

THREADS = 8
COMMITS, CLAIMS = "lake/runs", "lake/claims"


@dataclass
class Mirrored:
    copied: list[str] = field(default_factory=list)
    """The runs that gained a revision."""
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why a run was left out. The others are copied all the same."""


class Mirror:
    """A data folder and its mirror, which has the same layout. Nothing is ever deleted."""

    def __init__(self, data: Path, there: RemoteFolder) -> None:
        if there.is_local and Path(there.root).resolve() == data:
            raise InputError(f"{data} is the data folder itself. Name another place.")
        self._data, self._here, self._there = data, local(data), there
        self._ours, self._theirs = _commits(self._here), _commits(there)
        self._claims = set(there.files(CLAIMS))
        self._done = Mirrored()

    def push(self) -> Mirrored:
        if not self._ours:
            raise InputError(f"{self._data} has no published run to push. Check ABTRIAL_DATA.")
        for run_id, names in self._lacking(self._ours, self._theirs):
            folder = RunFolder(self._data, run_id)
            try:
                with folder.owned():  # or its report could be that of another revision
                    for name in names:
                        self._here.check_table(f"{COMMITS}/{name}")
                    commits = {name: self._here.read(f"{COMMITS}/{name}") for name in names}
                    redacted = {name: _redacted(content) for name, content in commits.items()}
                    # A release that stored credentials may also have put them in its report.
                    if redacted != commits or not folder.index.exists():
                        write_report(Lake(self._data), run_id, folder.report)
                    for name in names:
                        self._claim(name)
                    _copy_run(self._here, self._there, run_id, names, reports=True)
                    for name, content in redacted.items():
                        self._there.write(f"{COMMITS}/{name}", content)
            except InputError as error:
                self._done.faults.append(str(error))
            else:
                self._done.copied.append(run_id)
        if _commits(self._there).keys() - self._ours.keys():
            self._done.notes.append(
                "The mirror has runs that are not here, so its home page was left."
            )
        else:
            for name in filter(self._here.exists, ("lake/views.sql", "index.html")):
                if not may_replace(self._there, name):
                    self._done.notes.append(f"The mirror's {name} is not ours, so it was left.")
                elif may_replace(self._here, name):  # else it is the user's, and stays here
                    self._there.copy_from(self._here, name)
        return self._done

    def pull(self, reports: bool) -> Mirrored:
        if not self._theirs:
            if self._there.is_local and not Path(self._there.root).parent.is_dir():
                raise InputError(
                    f"{Path(self._there.root).parent} does not exist. Correct the path."
                )
            self._done.notes.append(f"{self._there.shown} holds no runs yet.")
            return self._done
        claim(self._data)
        for run_id, names in self._lacking(self._theirs, self._ours):
            folder = RunFolder(self._data, run_id)
            try:
                with owning(folder) if folder.path.exists() else nullcontext():
                    self._pull_run(folder, names, reports)
            except InputError as error:
                self._done.faults.append(str(error))
            else:
                self._done.copied.append(run_id)
        for run_id in {run_of(Path(name)) for name in self._ours.keys() & self._theirs.keys()}:
            if reports and not self._here.exists(f"runs/{run_id}/report/index.html"):
                _copy_report(self._there, self._here, run_id)
        regenerate(Layout(self._data))
        write_home(Lake(self._data))
        return self._done

    def _pull_run(self, folder: RunFolder, names: list[str], reports: bool) -> None:
        if any(self._here.exists(f"{COMMITS}/{name}") for name in names):
            raise InputError(f"Run {folder.run_id} was published here just now. Pull again.")
        folder.index.unlink(missing_ok=True)  # it must never outlive its verdict
        _copy_run(self._there, self._here, folder.run_id, names, reports)
        for name in names:
            self._there.check_table(f"{COMMITS}/{name}")
            self._here.copy_from(self._there, f"{COMMITS}/{name}")

    def _lacking(
        self, has: dict[str, int], lacks: dict[str, int]
    ) -> Iterator[tuple[str, list[str]]]:
        """By run, the revisions to copy, oldest first. Not if its two copies differ."""
        parted = {run_of(Path(name)) for name in has.keys() & lacks.keys() if self._differs(name)}
        self._done.faults += [self._parted(run_id) for run_id in sorted(parted)]
        wanted: dict[str, list[str]] = {}
        for name in sorted(has.keys() - lacks.keys()):
            wanted.setdefault(run_of(Path(name)), []).append(name)
        yield from ((run_id, names) for run_id, names in wanted.items() if run_id not in parted)

    def _differs(self, name: str) -> bool:
        same_size = self._ours[name] == self._theirs[name]
        if same_size and (name.endswith(".0001.parquet") or self._claim_of(name) in self._claims):
            return False
        ours = self._here.read(f"{COMMITS}/{name}")
        theirs = self._there.read(f"{COMMITS}/{name}")
        try:
            return ours != theirs and not _redacted_rows(ours).equals(_redacted_rows(theirs))
        except (pa.ArrowInvalid, KeyError, ValueError):
            return True

    def _claim_of(self, name: str) -> str:
        return f"{name}.{hashlib.sha256(self._here.read(f'{COMMITS}/{name}')).hexdigest()[:16]}"

    def _claim(self, name: str) -> None:
        """Two machines may each have revised one run. Each leaves a note, then looks for another's.

        So at most one goes on, and their files are never mixed.
        """
        if revision_of(Path(name)) == 1:
            return
        ours = self._claim_of(name)
        self._there.write(f"{CLAIMS}/{ours}", b"")
        others = [c for c in self._there.files(CLAIMS) if c.startswith(name) and c != ours]
        if others:
            self._there.delete(f"{CLAIMS}/{ours}")
            raise InputError(
                f"Another machine is pushing its own {name}. Push again later; if that machine "
                f"never finishes, delete {CLAIMS}/{others[0]} in the mirror."
            )

    def _parted(self, run_id: str) -> str:
        return (
            f"Run {run_id} was revised here and, otherwise, in the mirror. To take the mirror's, "
            f"move lake/*/{run_id}.* out of the data folder, pull, and make your change again."
        )


def _redacted_rows(commit: bytes) -> pa.Table:
    """Read a `runs` file, with the credentials in its definition hidden."""
    rows = pq.ParquetFile(pa.BufferReader(commit)).read()
    definitions = [redact_definition(text) for text in rows["definition"].to_pylist()]
    return rows.set_column(rows.column_names.index("definition"), "definition", [definitions])


def _redacted(commit: bytes) -> bytes:
    """Return a `runs` file as it may be shared, which is unchanged unless it holds credentials."""
    rows = _redacted_rows(commit)
    if rows.equals(pq.ParquetFile(pa.BufferReader(commit)).read()):
        return commit
    file = io.BytesIO()
    pq.write_table(rows, file, compression="zstd")
    return file.getvalue()


def _commits(place: RemoteFolder) -> dict[str, int]:
    found = place.files(COMMITS).items()
    return {
        name: size
        for name, size in found
        if name.endswith(".parquet")
        and name.removesuffix(".parquet").rpartition(".")[2].isdecimal()
    }


def _copy_run(
    source: RemoteFolder, target: RemoteFolder, run_id: str, names: list[str], reports: bool
) -> None:
    """Copy all of these revisions except their `runs` files, which commit them."""
    tables = [
        f"lake/{table.name}/{name}" for name in names for table in TABLES if table is not RUNS
    ]
    optional = [*(f"lake/{GATES.name}/{name}" for name in names), f"runs/{run_id}/passed-nightly"]

    def copy(name: str) -> None:
        if source.exists(name):
            if name.endswith(".parquet"):
                source.check_table(name)
            target.copy_from(source, name)
        elif name not in optional:
            raise DamagedFile(Path(source.root, name))

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(copy, dict.fromkeys([*tables, *optional])))
    if reports:
        _copy_report(source, target, run_id)


def _copy_report(source: RemoteFolder, target: RemoteFolder, run_id: str) -> None:
    """The index goes last, so it leads only to pages that are there."""
    folder = f"runs/{run_id}/report"
    names = source.files(folder, recursive=True)
    pages = [f"{folder}/{name}" for name in names if name != "index.html"]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda page: target.copy_from(source, page), pages))
    if "index.html" in names:
        target.copy_from(source, f"{folder}/index.html")
