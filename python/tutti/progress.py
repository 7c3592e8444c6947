"""A run's progress on stderr: a bar in a terminal or notebook, and the command's own lines in a log."""

import contextlib
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

BAR_WIDTH = 24
TAIL_BYTES = 1 << 16


class Progress:
    def __init__(self, folder: Path, is_wanted: bool) -> None:
        self.folder, self.is_wanted = folder, is_wanted
        self.has_bar = is_wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.steps = 0  # 0 until training begins, while the metrics may still be an earlier run's
        self.first_step, self.began = 0, 0.0  # of the first bar, from which the speed is measured
        self.shown = ""

    def hear(self, line: str) -> bool:
        """Takes a line of the command, and returns whether it was about progress."""
        if not line.startswith(("training ", "layout: ", "resuming ", "step ", "eval ", "done in ")):
            return False
        if announced := re.match(r"training .*: (\d+) steps", line):
            self.steps = int(announced[1])
        if self.is_wanted and not (self.has_bar and line.startswith("step ")):
            self.say(line)
        return True

    def say(self, line: str) -> None:
        self.clear()
        _write(f"{line}\n")

    def draw(self) -> None:
        if not (self.has_bar and self.steps and (last := self._last_step())):
            return
        step = last["step"]
        if not self.first_step:
            self.first_step, self.began = step, time.monotonic()
        filled = BAR_WIDTH * step // self.steps
        line = f"[{'#' * filled:<{BAR_WIDTH}}] {step}/{self.steps}  loss {last['loss']:.4g}"
        if self.first_step < step < self.steps:
            seconds = round((time.monotonic() - self.began) / (step - self.first_step) * (self.steps - step))
            line += f"  {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"
        line = line[: shutil.get_terminal_size().columns - 1]  # \r cannot go back over a wrapped line
        if line != self.shown:
            _write(f"\r{line:<{len(self.shown)}}")
            self.shown = line

    def clear(self) -> None:
        if self.shown:
            _write(f"\r{' ' * len(self.shown)}\r")
        self.shown = ""

    def close(self) -> None:
        if self.shown:
            _write("\n")
        self.shown = ""

    def _last_step(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError), (self.folder / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            for line in reversed(file.read().split(b"\n")[:-1]):
                row: dict[str, Any] = json.loads(line)
                if row.get("loss") is not None:
                    return row
        return None


def _write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not end a run
        print(text, end="", file=sys.stderr, flush=True)
