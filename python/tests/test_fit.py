"""fit, prepare and load, through the real command, against PyTorch's own loop."""

import contextlib
import copy
import html.parser
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

import tutti
from jobs import JOB, InFolder, descended, files_in, regression
from tutti import command


class Varied(nn.Module):
    """Has one of each kind of tensor that a module may hold."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.tied, self.unread = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(1, 1)
        self.tied.weight = self.first.weight
        self.norm, self.frozen = nn.BatchNorm1d(4), nn.Linear(4, 2).requires_grad_(False)
        self.turn = nn.Parameter(torch.randn(4, dtype=torch.cfloat))
        self.register_buffer("features", torch.randn(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.frozen(self.tied((self.norm(self.first(x)) * self.turn).imag * self.features))


class Terminal(io.StringIO):
    """Presses Ctrl-C when it first shows a bar."""

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        is_first_bar = text.startswith("\r[") and "\r[" not in self.getvalue()
        written = super().write(text)
        if is_first_bar:
            signal.raise_signal(signal.SIGINT)
        return written


class Fit(InFolder):
    def test_every_kind_of_tensor_comes_back(self) -> None:
        module, data = Varied(), regression()
        start = copy.deepcopy(module)

        def loss(module: nn.Module) -> torch.Tensor:
            return functional.mse_loss(torch.cat([module(part) for part in data["x"].split(4)]), data["y"])

        run = tutti.fit(module, data, JOB, eval_data=data, ranks=2, progress=False)
        self.assert_same(module, descended(start, [loss] * 2), 1e-5)
        self.assertEqual(run.dir.parent, self.folder / "runs")
        self.assertAlmostEqual(run.metrics[0]["loss"], loss(start).item(), 5)
        self.assertEqual(run.summary["replicas"], 2)
        self.assertEqual({name.split(".")[0] for name in tutti.trained_weights(run)}, {"first", "tied", "norm", "turn"})

        with torch.device("meta"):
            empty = Varied()
        for other in Varied(), empty:
            tutti.load(other, run)
            other.unread = module.unread
            self.assert_same(other, module)
            self.assertIs(other.tied.weight, other.first.weight)
            self.assertFalse(other.frozen.weight.requires_grad)

        for name, part in ("more", nn.Linear(1, 1)), ("frozen", nn.Linear(4, 3)), ("norm", nn.Identity()):
            other = Varied()
            setattr(other, name, part)
            before = copy.deepcopy(other)
            with self.subTest(name), self.assertRaisesRegex(tutti.Error, f'another module.*"{name}'):
                tutti.load(other, run)
            self.assert_same(other, before)

    def test_sequences_of_different_lengths(self) -> None:
        items = [{"x": torch.randint(9, (n,)), "y": torch.randint(9, (n,))} for n in (3, 1, 7, 2, 5, 5, 12, 4)]
        module = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
        x, y = (torch.cat([item[name] for item in items]) for name in "xy")
        want = descended(module, [lambda module: functional.cross_entropy(module(x), y)] * 2)
        tutti.fit(module, items, JOB | {"loss": {"kind": "cross_entropy", "target": "y"}}, progress=False)
        self.assert_same(module, want, 1e-6)

    def test_padding_that_reaches_the_output_is_a_warning(self) -> None:
        class Mean(nn.Embedding):
            def forward(self, x):
                return super().forward(x).mean(1)

        data = {"x": [[1, 2], [3], [4, 5, 6], [7]] * 2, "y": torch.randn(8, 2)}
        with self.assertWarnsRegex(UserWarning, 'padding "x" further'):
            tutti.prepare(Mean(9, 2), data, JOB)

    def test_a_prepared_folder_runs_elsewhere_as_fit_does(self) -> None:
        start, data = nn.Linear(4, 2), regression()
        save_file(start.state_dict(), "start.safetensors")
        odd = 'a "b" \\ ü; } # <script>\n'
        job = JOB | {
            "model": {"weights": Path("start.safetensors")},
            "data": {"shuffle": np.False_, "streams": [{"name": "x", "scale": [1, 0.5, 1, 2]}]},
            "optimizer": {"kind": "sgd", "lr": np.float32(0.1), "groups": ({"weights": ["bias"], "lr": 1e-7},)},
            "train": {"steps": np.int64(2), "seed": 2**40, "epochs": None},
        }
        module = nn.Linear(4, 2, device="meta")
        folder = tutti.prepare(module, data, job, dir="here")
        run = tutti.fit(module, data, job, dir="<script>\"&'", progress=False)
        with self.assertRaisesRegex(tutti.Error, "overwrite=True"):
            tutti.prepare(module, data, job, dir="here")
        os.remove("start.safetensors")
        shutil.move(folder, "there")
        done = command.call("train", "job.cfg", cwd=Path("there"))
        self.assertEqual(done.stderr, "")
        self.assertIn(run.fingerprint, done.stdout)
        self.assertIn(str(2**40), Path("there/run/job.cfg").read_text())
        torch.testing.assert_close(module.bias, start.bias, rtol=0, atol=1e-6)
        self.assertFalse(torch.allclose(module.weight, start.weight))

        Path("there/odd.cfg").write_text(tutti.job_file.text({"optimizer": {"kind": odd}}))
        with self.assertRaises(tutti.Error) as caught:
            command.call("plan", "odd.cfg", "--set", "model.file=model.onnx", cwd=Path("there"))
        self.assertNotIn("syntax", str(caught.exception))

        tags = []
        parser = html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
        parser.feed(run._repr_html_())
        ((tag, attributes),) = tags
        self.assertEqual((tag, attributes["sandbox"]), ("iframe", ""))
        self.assertIn("<svg", attributes["srcdoc"])

    def test_a_folder_keeps_its_run_and_the_users_files(self) -> None:
        module, data = nn.Linear(4, 2), regression()
        want = descended(module, [lambda module: functional.mse_loss(module(data["x"]), data["y"])] * 4)
        Path("run").mkdir()
        Path("run/notes.txt").write_text("mine")
        tutti.fit(module, data, JOB, dir="run", progress=False)
        files, trained = files_in(Path("run")), copy.deepcopy(module)
        refusals = [
            (module, {}, {}, "holds a run"),
            (module, {"optimizer": {"kind": "adamm"}}, {"overwrite": True, "ranks": 2}, r"optimizer.kind.*\?$"),
            (nn.Linear(4, 2, bias=False), {}, {"resume": True}, "another module"),
        ]
        for other, groups, options, message in refusals:
            with self.subTest(message), self.assertRaisesRegex(tutti.Error, message):
                tutti.fit(other, data, JOB | groups, dir="run", **options)
            self.assertEqual(files_in(Path("run")), files)
            self.assert_same(module, trained)
        with self.assertRaisesRegex(tutti.Error, "job.cfg is in the way"):
            tutti.prepare(module, data, JOB, dir="run", overwrite=True)

        with self.assertWarnsRegex(UserWarning, "changed_on_resume"):
            tutti.fit(module, data, JOB | {"train": {"steps": 4}}, dir="run", resume=True, progress=False)
        self.assert_same(module, want, 1e-6)
        self.assertEqual(len(tutti.fit(module, data, JOB, dir="run", overwrite=True, progress=False).metrics), 2)
        self.assertEqual(len(list(Path("run").glob("inputs-*"))), 1)
        self.assertEqual(Path("run/notes.txt").read_text(), "mine")

    def test_ctrl_c_stops_with_a_checkpoint(self) -> None:
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        for ranks in 1, 2:
            module, terminal = nn.Linear(4, 2), Terminal()
            before, folder = copy.deepcopy(module), f"run-{ranks}"
            with self.assertRaises(KeyboardInterrupt), contextlib.redirect_stderr(terminal):
                tutti.fit(module, regression(), JOB | {"train": {"steps": 10**7}}, ranks=ranks, dir=folder)
            self.assertRegex(terminal.getvalue(), r"(?s)\] \d+/10000000  loss .*resume=True")
            self.assert_same(module, before)
            step = tutti.Run(folder).metrics[-1]["step"]
            self.assertTrue(Path(f"{folder}/checkpoints/step-{step:09}").exists())
            tutti.load(module, folder)
            self.assertFalse(torch.equal(module.weight, before.weight))

    def test_an_adapter_is_saved_by_its_module_and_goes_with_its_run(self) -> None:
        class Adapted(nn.Linear):
            peft_config = "as in peft"

            def save_pretrained(self, folder: str) -> None:
                Path(folder).mkdir()
                save_file(self.state_dict(), f"{folder}/adapter_model.safetensors")

        module, other = Adapted(4, 2), nn.Linear(4, 2)
        run = tutti.fit(module, regression(), JOB, dir="run", progress=False)
        tutti.load(other, run.dir / "adapter/adapter_model.safetensors")
        self.assert_same(other, module)
        command.call("train", "inputs-1/job.cfg", "--overwrite", cwd=run.dir)
        self.assertFalse((run.dir / "adapter").exists())

    def test_weights_keep_their_types(self) -> None:
        for dtype in torch.bfloat16, torch.float64:
            module = nn.Linear(4, 2, dtype=dtype)
            bias, weight = module.bias.detach().clone(), torch.randn(2, 4)
            save_file({"weight": weight, "bias": bias.float()}, "weights.safetensors")
            tutti.load(module, "weights.safetensors")
            torch.testing.assert_close(module.state_dict(), {"weight": weight.to(dtype), "bias": bias}, rtol=0, atol=0)

    def test_a_missing_library_comes_with_advice(self) -> None:
        Path("broken").write_text("#!/bin/sh\necho 'error while loading shared libraries: libzip.so.4' >&2; exit 127")
        Path("broken").chmod(0o755)
        with mock.patch.dict(os.environ, TUTTI="./broken"), self.assertRaisesRegex(tutti.Error, "libzip.*packages"):
            command.call("--version", cwd=self.folder)
        self.assertTrue(command.script("packages").is_file())

    def test_the_import_needs_no_pytorch(self) -> None:
        code = "import sys, tutti; tutti.Run, tutti.Error; sys.exit('torch' in sys.modules)"
        subprocess.run([sys.executable, "-c", code], check=True)
        self.assertTrue(Path(tutti.__file__).with_name("py.typed").exists())
