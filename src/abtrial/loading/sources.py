"""Finding the folders of an experiment, on disk or in git, and freezing them into a run."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from abtrial.errors import InputError, RunStopped
from abtrial.files.checkout import check_out, complete
from abtrial.files.data_folder import own_paths
from abtrial.files.git import commit_of, commits_behind, git, git_names, is_remote, write_history
from abtrial.files.ignored import list_source
from abtrial.files.places import data_folder, shortest
from abtrial.files.text import beside, missing
from abtrial.files.trees import MAX_BYTES, Listing, scan
from abtrial.loading.hidden import Hidden
from abtrial.loading.schema import Context, Source
from abtrial.loading.selection import check_without, expand_include
from abtrial.loading.shapes import reshape
from abtrial.model.experiment import Experiment, Seed
from abtrial.model.fingerprint import fingerprint
from abtrial.model.tree import Shape, Tree
from abtrial.text import pluralize, some, storable


class Sources:
    """Makes the trees of one experiment file. Checkouts last as long as `open_sources`.

    A tree that an agent will see is first located, and sealed once all that must be hidden from
    it is known. So a reader of seeds calls `hide`, `fixture`, `locate` and `locate_context` for
    every seed, and only then `sealed` for each.
    """

    def __init__(self, file: Path, scratch: Path) -> None:
        self._file = file
        self._scratch = scratch
        data = data_folder()
        ours = own_paths(data)
        self._skip = (file.parent, *ours)
        # Another commit or clone may have the project's own files in a folder of that name.
        stored = [path for path in data.glob("*") if data in ours or path in ours]
        self._hidden = Hidden(file, (file.parent, *stored))
        self._checkouts: dict[tuple[str, str], tuple[Path, str]] = {}
        self._histories: dict[tuple[str, str], Path] = {}
        self._found: dict[str, tuple[Tree, Listing]] = {}
        self._past_names: dict[Path, set[str]] = {}
        self._ignored: set[str] = set()

    def hide(self, path: Path) -> None:
        """Keep a file or folder out of every workspace, overlay, plugin and build context."""
        self._hidden.add(path)

    def folder(
        self, path: Path, include: Collection[str] = (), named: Collection[str] = ()
    ) -> Listing:
        """List the files of a folder on disk that a trial may get."""
        listing = list_source(path, self._skip, include, named)
        root = shortest(listing.root)
        self._ignored.update(f"{root}/{name}".removeprefix("./") for name in listing.ignored)
        return listing

    def ignored_notes(self) -> list[str]:
        """Return a sentence that counts what git's rules kept out of the trials, if anything."""
        names = sorted(map(storable, self._ignored))
        if not names:
            return []
        folders = sum(name.endswith("/") for name in names)
        amounts = {"file": len(names) - folders, "folder": folders}
        total = " and ".join(pluralize(amount, noun) for noun, amount in amounts.items() if amount)
        return [
            f"No trial gets {total} that git ignores: {some(names)}. "
            "To give one, add it to `include` on its source."
        ]

    def fixture(self, path: Path) -> Tree:
        """The finished tree of a file or folder for `verify` or its solution, which it hides."""
        if not path.exists():
            raise InputError(missing(path))
        self.hide(path)
        real = path.resolve()
        if real.is_dir():
            tree = Tree(digest="", origin=str(real))
        elif real.is_file() and real.stat().st_size <= MAX_BYTES:
            tree = Tree(digest="", origin=str(real.parent), file=real.name)
        else:
            raise InputError(f"{path} is no ordinary file of up to {MAX_BYTES / 1e9:g} GB.")
        listing = self.listing(tree)
        if listing.left_out:
            raise InputError(
                f"{path / listing.left_out[0]} is a link that leads outside its folder. "
                "Replace it with a copy."
            )
        return tree.model_copy(update={"digest": listing.digest()})

    def locate(self, source: Source, file: Path | None = None) -> Tree:
        """A tree that is yet to be sealed. Relative paths start from `file`'s folder."""
        tree = self._locate(source, file or self._file)
        if source.include:
            include = expand_include(self.root(tree), source.include)
            return tree.model_copy(update={"include": include})
        return tree

    def _locate(self, source: Source, file: Path) -> Tree:
        without = tuple(sorted(map(os.path.normpath, source.without)))
        if source.plugin:
            raise InputError("`plugin` chooses from a marketplace under `plugins`. Remove it.")
        if source.history and without:
            raise InputError("`history` would still hold what `without` leaves out. Keep one.")
        if source.git is None:
            if source.ref or source.history or not source.path:
                raise InputError("Give a folder, or a repository as {git: URL_OR_PATH, ref: REF}.")
            folder = beside(file, source.path)
            if not folder.exists():
                raise InputError(missing(folder))
            return Tree(digest="", origin=str(folder), withheld=without)
        if re.match(r"https?://[^/]*@", source.git):
            raise InputError(
                "The `git` address holds credentials, which the run would record. "
                "Remove them, and use a git credential helper or SSH."
            )
        origin, path, ref = source.git, Path(source.path), source.ref or "HEAD"
        wanted: str | None = ref
        known: dict[str, object] = {"history": source.history}
        if not is_remote(origin):
            local = beside(file, origin)
            if not local.is_dir():
                raise InputError(missing(local))
            path = git(local, "rev-parse", "--show-prefix") / path
            origin = str((local / git(local, "rev-parse", "--show-cdup")).resolve())
            wanted = commit_of(local, ref)
            if wanted:
                upstream, behind = commits_behind(local, ref)
                if behind:
                    known |= {"upstream": upstream, "behind": behind}
            else:
                wanted = commit_of(local, f"origin/{ref}")
        if not wanted:
            raise InputError(f"{origin} has no branch, tag or commit `{ref}`. Correct `ref`.")
        if source.history and path.parts:
            raise InputError(
                f"`history` gives the whole repository, and this names its folder `{path}`. "
                "Name the repository's root, with no `path`."
            )
        _, commit = self._checkout(origin, wanted)
        inner = path.as_posix() if path.parts else ""
        tree = Tree(digest="", origin=origin, ref=ref, commit=commit, path=inner, withheld=without)
        return tree.model_copy(update=known)

    def locate_context(self, dockerfile: Context, file: Path | None = None) -> Tree:
        """Likewise for the build context of a Dockerfile, or of a folder that holds one."""
        path = beside(file or self._file, dockerfile.path)
        path = path / "Dockerfile" if path.is_dir() else path
        if not path.is_file():
            raise InputError(missing(path))
        include = expand_include(path.parent, dockerfile.include)
        return Tree(digest="", origin=str(path.parent), path=path.name, include=include)

    def sealed(self, seed: Seed) -> Seed:
        """The seed with the trees of its environment finished."""
        if not (own := seed.environment):
            return seed
        trees = {
            key: self._seal(tree)[0]
            for key, tree in (("workspace", own.workspace), ("dockerfile", own.dockerfile))
            if tree
        }
        return seed.model_copy(update={"environment": own.model_copy(update=trees)})

    def find(self, source: Source) -> tuple[Tree, Listing]:
        """Locate and seal at once, after the seeds have been read."""
        return self._seal(self.locate(source))

    def shaped(self, sealed: Tree, shape: Shape) -> tuple[Tree, Listing]:
        tree = sealed.model_copy(update={"shape": shape})
        listing = self.listing(tree)
        known = {"digest": listing.digest(), "left_out": tuple(listing.left_out)}
        return tree.model_copy(update=known), listing

    def context(self, dockerfile: Context) -> Tree:
        tree, _ = self._seal(self.locate_context(dockerfile))
        return tree.model_copy(update={"left_out": ()})  # it would change a released hash

    def listing(self, tree: Tree) -> Listing:
        """List what a trial gets of a tree."""
        root = self.root(tree)
        if tree.file:
            listing = Listing(root, {tree.file: root / tree.file})
        elif tree.commit is None:
            named = tree.shape.take.values() if tree.shape else [tree.path]
            listing = self.folder(root, tree.include, named)
        else:
            self._complete(tree, root)
            listing = scan(root)
        listing.drop(tree.withheld)
        if shape := tree.shape:
            under = self.listing(shape.under) if shape.under else None
            listing = reshape(listing, shape, under, Path(tempfile.mkdtemp(dir=self._scratch)))
        elif tree.path and tree.commit is None:
            listing.links.pop("Dockerfile", None)
            listing.files["Dockerfile"] = listing.root / tree.path
        listing.drop(tree.separated)
        return listing

    def root(self, tree: Tree) -> Path:
        """Return the folder on disk that a tree's files are read from."""
        if tree.commit is None:
            return Path(tree.origin)
        checkout, _ = self._checkout(tree.origin, tree.commit)
        if not (checkout / tree.path).is_dir():  # it may lie in a submodule
            complete(checkout, tree.origin, (checkout / tree.path).is_relative_to)
        folder = Path(os.path.realpath(checkout / tree.path))
        if not (folder.is_dir() and folder.is_relative_to(checkout)):
            raise InputError(
                f"{tree.origin} has no folder `{tree.path}` at {tree.ref}. "
                "Correct `path`, or commit the folder."
            )
        return folder

    def _complete(self, tree: Tree, root: Path) -> None:
        """Fetch the submodules and LFS files that belong to a git tree."""
        assert tree.commit
        left_out = {root / name for name in tree.withheld}
        parts = [root / path for path in tree.shape.take.values()] if tree.shape else [root]

        def is_wanted(path: Path) -> bool:
            if not left_out.isdisjoint((path, *path.parents)):
                return False
            return any(path.is_relative_to(part) or part.is_relative_to(path) for part in parts)

        complete(self._checkout(tree.origin, tree.commit)[0], tree.origin, is_wanted)

    def past_names(self, tree: Tree) -> set[str]:
        """Return the path of every file that the tree's commit or any ancestor holds."""
        every = ("log", "--format=", "--name-only", "--no-renames", "-m", "-z")
        history = self.history(tree)
        if history not in self._past_names:
            self._past_names[history] = set(git_names(history.parent, *every))
        return self._past_names[history]

    def history(self, tree: Tree) -> Path:
        """A `.git` folder with the tree's commit and its ancestors."""
        assert tree.commit
        if (key := (tree.origin, tree.commit)) not in self._histories:
            self._histories[key] = Path(tempfile.mkdtemp(dir=self._scratch), ".git")
            write_history(tree.origin, tree.commit, self._histories[key].parent)
        return self._histories[key]

    def _seal(self, tree: Tree) -> tuple[Tree, Listing]:
        if (key := tree.model_dump_json()) not in self._found:
            listing = self.listing(tree)
            check_without(self.root(tree), tree.withheld, listing)
            checkout = self._checkout(tree.origin, tree.commit)[0] if tree.commit else None
            twins = self._hidden.twins(listing, checkout, tree.commit)
            if tree.history:
                self._require_clean_history(tree, self._hidden.under(listing.root, twins))
            withheld = (*tree.withheld, *self._hidden.among(listing, twins))
            listing.drop(withheld)
            known = {"digest": _digest(tree, listing), "left_out": tuple(listing.left_out)}
            self._found[key] = tree.model_copy(update=known | {"withheld": withheld}), listing
        return self._found[key]

    def _require_clean_history(self, tree: Tree, hidden: set[str]) -> None:
        if not hidden:
            return
        for name in self.past_names(tree):
            if not hidden.isdisjoint(map(str, (name, *Path(name).parents))):
                raise InputError(
                    f"The history of {tree.origin} at {tree.ref} holds {name}, which an agent "
                    "must not see. Choose an earlier `ref`, remove `history`, or move the "
                    "experiment, its seeds and their files out of that repository."
                )

    def _checkout(self, origin: str, ref: str) -> tuple[Path, str]:
        if (origin, ref) not in self._checkouts:
            folder = Path(tempfile.mkdtemp(dir=self._scratch)).resolve()
            commit = check_out(origin, ref, folder)
            self._checkouts[origin, ref] = self._checkouts[origin, commit] = folder, commit
        return self._checkouts[origin, ref]


def _digest(tree: Tree, listing: Listing) -> str:
    """A commit stands for its history, whose files git never writes twice alike."""
    return fingerprint(listing.digest(), tree.commit) if tree.history else listing.digest()


@contextmanager
def open_sources(file: Path) -> Iterator[Sources]:
    with tempfile.TemporaryDirectory(prefix="abtrial-git-") as scratch:
        yield Sources(file, Path(scratch))


def freeze(experiment: Experiment, inputs: Path) -> Experiment:
    """Copy each tree to `inputs/DIGEST`. A git tree is taken at the commit that `load` found."""
    with open_sources(Path(experiment.file)) as sources:
        for tree in experiment.trees:
            if not (inputs / tree.digest).is_dir():
                _store(sources, tree, inputs)
    return experiment


def _store(sources: Sources, tree: Tree, inputs: Path) -> None:
    listing = sources.listing(tree)
    try:
        inputs.mkdir(parents=True, exist_ok=True)
        inputs.chmod(0o700)
        with tempfile.TemporaryDirectory(dir=inputs, prefix=".") as scratch:
            draft = Path(scratch, "tree")
            listing.copy_to(draft)
            if _digest(tree, scan(draft)) != tree.digest:
                raise InputError(
                    f"{listing.root} changed while the run was starting. "
                    "Stop whatever writes to it, and run again."
                )
            if tree.history:
                shutil.copytree(sources.history(tree), draft / ".git")
            draft.rename(inputs / tree.digest)
    except OSError as error:
        raise RunStopped(f"Cannot copy {listing.root} to {inputs}: {error}.") from None
