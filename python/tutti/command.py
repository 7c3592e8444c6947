"""Finds and runs the `tutti` command."""

import os
import shutil
import subprocess
from pathlib import Path

from tutti.errors import Error


def executable() -> Path:
    own = Path(__file__).parent / "bin" / "tutti"
    found = os.environ.get("TUTTI") or (own if own.exists() else shutil.which("tutti"))
    if not found:
        raise Error("the tutti command is not installed; run `pip install .` in tutti's folder, or set TUTTI to it")
    return Path(found)


def failure(status: int, stderr: str) -> Error:
    _, found, message = stderr.partition("tutti: error: ")
    return Error(message.strip() if found else f"tutti ended with status {status}: {stderr.strip()}")


def call(*arguments: str | Path, cwd: Path) -> subprocess.CompletedProcess[str]:
    """Runs it on one rank."""
    done = subprocess.run([executable(), *arguments], cwd=cwd, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done
