"""A run folder, as Python sees it."""

import html
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from tutti.command import call
from tutti.errors import Error


class Run:
    """A run, finished or not, whether `fit` or the command made it. A notebook displays it as its report."""

    def __init__(self, dir: str | os.PathLike[str]) -> None:
        self.dir = Path(dir).expanduser().absolute()
        if not (self.dir / "metrics.jsonl").is_file():
            raise Error(f"{self.dir} is no run folder, since it has no metrics.jsonl")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl: one for each step, and one for each evaluation."""
        whole_lines = (self.dir / "metrics.jsonl").read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    @property
    def summary(self) -> dict[str, Any]:
        if not (self.dir / "summary.json").exists():
            raise Error(f"the run in {self.dir} has not finished")
        summary: dict[str, Any] = json.loads((self.dir / "summary.json").read_bytes())
        return summary

    @property
    def fingerprint(self) -> str:
        """A hash of the trained weights, which is the same on every layout and machine."""
        return str(self.summary["fingerprint"])

    def __fspath__(self) -> str:
        return str(self.dir)

    def __repr__(self) -> str:
        return f"tutti.Run({str(self.dir)!r})"

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            call("report", str(self.dir), "--output", "report.html", cwd=Path(folder))
            page = (Path(folder) / "report.html").read_text("utf-8", "replace")
        # The frame keeps the page's styles out of the notebook, and its sandbox lets nothing in it run.
        style = "width: 100%; height: 44em; border: 0"
        return f'<iframe sandbox="" title="tutti report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
