"""Starts `tutti train`, passes on what it says, and stops it on Ctrl-C."""

import os
import signal
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import IO

from tutti.command import executable, failure, script
from tutti.errors import Error
from tutti.progress import Progress

STOPPED = 75  # the status of a run that stopped on request, with a checkpoint
POLL_SECONDS = 0.2


def train(folder: Path, ranks: int, flags: list[str], progress: Progress) -> None:
    """Runs the folder's job.cfg to its end, or raises."""
    tutti = str(executable())
    start = [tutti, "train"] if ranks == 1 else ["bash", str(script("train")), "-n", str(ranks), "--restarts", "0"]
    # A file, unlike a pipe, never makes the command wait. Its two ends need positions of their own.
    with tempfile.NamedTemporaryFile() as sink, open(sink.name, "rb") as said:
        process = subprocess.Popen(
            [*start, "job.cfg", *flags],
            cwd=folder,
            env=os.environ | {"TUTTI": tutti},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        )
        try:
            lines = _follow(process, said, progress)
        except BaseException:
            progress.say("stopping after this step; Ctrl-C again stops at once")
            _stop(process, is_launcher=ranks > 1)
            if process.returncode == STOPPED:
                progress.say(f'stopped with a checkpoint; to go on, pass dir="{progress.folder}", resume=True')
            raise
        finally:
            progress.close()
    if process.returncode == STOPPED:
        raise Error(f'the run was stopped with a checkpoint; to go on, pass dir="{progress.folder}", resume=True')
    if process.returncode:
        raise failure(process.returncode, "\n".join(lines))


def pass_on_warning(line: str) -> bool:
    """Returns whether the command's line was a warning."""
    is_warning = line.startswith("tutti: warning: ")
    if is_warning:
        warnings.warn(line.removeprefix("tutti: warning: "), stacklevel=2)
    return is_warning


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(POLL_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


def _follow(process: subprocess.Popen[bytes], said: IO[bytes], progress: Progress) -> list[str]:
    lines: list[str] = []
    pending, has_ended = b"", False
    while not has_ended:
        has_ended = _has_ended(process)
        *whole, pending = (pending + said.read()).split(b"\n")
        for line in (part.decode(errors="replace") for part in whole):
            if line.startswith("tutti: warning: "):
                progress.clear()
            if not pass_on_warning(line) and not progress.hear(line):
                lines.append(line)
        progress.draw()
    return lines


def _stop(process: subprocess.Popen[bytes], is_launcher: bool) -> None:
    """A terminal's Ctrl-C reaches the command too, and unlike a second one, SIGUSR1 never kills a run."""
    try:
        process.send_signal(signal.SIGUSR1)
        process.wait()
    except KeyboardInterrupt:
        while not _has_ended(process):
            process.send_signal(signal.SIGTERM if is_launcher else signal.SIGKILL)  # the launcher must end its ranks
