"""Finds and runs the `tutti` command."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tutti.errors import Error


def executable() -> Path:
    own = Path(__file__).parent / "bin" / "tutti"
    found = os.environ.get("TUTTI") or (own if own.exists() else shutil.which("tutti"))
    if not found:
        raise Error("the tutti command is not installed; run `pip install .` in tutti's folder, or set TUTTI to it")
    if not (path := shutil.which(found)):
        raise Error(f"{found} is no program; set TUTTI to the tutti command, or install the package again")
    return Path(path).absolute()  # it is started in other folders


def script(name: str) -> Path:
    """One of launch/: the package's copy, or else the checkout's."""
    package = Path(__file__).resolve().parent
    return (package if (package / "launch").exists() else package.parents[1]) / "launch" / name


def failure(status: int, stderr: str) -> Error:
    _, found, message = stderr.partition("tutti: error: ")
    if found:
        return Error(re.split(r"\n(?:-{20}|tutti: |srun: |\[)", message)[0].strip())  # the launcher's remarks follow
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    lacks_library = "error while loading shared libraries" in stderr
    advice = f"; on Debian or Ubuntu, `bash {script('packages')}` installs what it needs" if lacks_library else ""
    return Error(f"tutti {ending}: {stderr.strip()}{advice}")


def call(*arguments: str | Path, cwd: Path) -> subprocess.CompletedProcess[str]:
    """Runs it on one rank."""
    done = subprocess.run([executable(), *arguments], cwd=cwd, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done
