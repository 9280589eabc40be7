"""Copies this Python, with its loader and libraries, to where any Linux image can run it."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def lend(target: Path) -> None:
    program = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    for folder in ("bin", "lib"):
        shutil.rmtree(target / folder, ignore_errors=True)
        (target / folder).mkdir()
    unneeded = shutil.ignore_patterns("test", "*-packages", "config-*", "sitecustomize.py")
    shutil.copytree(library, target / "lib" / library.name, ignore=unneeded)
    shutil.copy(program, target / "bin" / "interpreter")
    binaries = [str(path) for path in (program, *library.glob("lib-dynload/*.so"))]
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for needed in map(Path, set(re.findall(r"(/\S+) \(0x", listed))):
        shutil.copy(needed, target / "lib" / needed.name)
        if needed.name.startswith("ld-"):
            shutil.copy(needed, target / "loader")
    (target / "ready").touch()


if __name__ == "__main__":
    lend(Path(sys.argv[1]))
