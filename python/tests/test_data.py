"""What prepare writes for each form of data. The export has its own tests, so here it is only listened to."""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import nn

import tutti
from jobs import JOB, InFolder
from tutti import job_file, preparing


class Plain(nn.Module):
    def forward(self, x: torch.Tensor, extra: torch.Tensor | None = None) -> None: ...


class Open(nn.Module):
    def forward(self, x: torch.Tensor, **more: torch.Tensor) -> None: ...


class Text(nn.Module):
    """Has the parameters of a Hugging Face model."""

    def __init__(self, is_encoder_decoder: bool = False) -> None:
        super().__init__()
        self.config = SimpleNamespace(is_encoder_decoder=is_encoder_decoder)

    def forward(self, input_ids: object = None, attention_mask: object = None, labels: object = None) -> None: ...


class Indexed(torch.utils.data.Dataset):
    def __init__(self, items: list[dict]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict:
        return self.items[index % len(self.items)]  # so it never raises IndexError


class Data(InFolder):
    def write(self, module: nn.Module, data: object, eval_data: object = None, /, **groups: dict) -> SimpleNamespace:
        folder, job = self.folder / str(len(list(self.folder.iterdir()))), job_file.plain(JOB | groups)
        folder.mkdir()
        with mock.patch.object(preparing, "export") as export:
            preparing.write(module, data, job, eval_data, folder)
        streams = {keys["name"]: keys for keys in job["data"]["streams"]}
        return SimpleNamespace(
            job=job,
            streams=streams,
            example=export.call_args.args[1],
            lengths=export.call_args.kwargs["lengths"],
            read=lambda name, split="train": np.load(folder / streams[name][split]),
        )

    def test_every_form_gives_the_same_arrays(self) -> None:
        x, y = np.arange(24.0).reshape(8, 3) / 2, np.arange(8)
        items = [{"x": row, "y": int(label), "note": "text"} for row, label in zip(x, y, strict=True)]
        table = pd.DataFrame(x, index=y[::-1]).assign(y=y)
        forms = {
            "arrays": {"x": np.asfortranarray(x.astype(">f8")), "y": y},
            "tensors": {"x": torch.tensor(x, dtype=torch.bfloat16, requires_grad=True), "y": torch.tensor(y)},
            "lists": {"x": x.tolist(), "y": y.tolist(), "note": ["text"] * 8},
            "columns": {"x": table[[0, 1, 2]], "y": table["y"].astype("Int64")},
            "table": pd.DataFrame(items),
            "items": items,
            "map dataset": Indexed(items),
            "generator": iter(items),
        }
        for form, data in forms.items():
            with self.subTest(form):
                written = self.write(Plain(), data)
                np.testing.assert_array_equal(written.read("x"), x)
                np.testing.assert_array_equal(written.read("y"), y)
                self.assertEqual(written.read("y").dtype, np.int64)
                torch.testing.assert_close(written.example, {"x": torch.tensor(x[:4]).float()})

    def test_a_late_fraction_widens_the_earlier_samples(self) -> None:
        x = [True, *range(9), 0.5]
        with mock.patch("tutti.columns.BLOCK_BYTES", 32):
            self.assertEqual(self.write(Plain(), {"x": x, "y": x}).read("x").tolist(), x)

    def test_a_dataset_is_never_held_whole(self) -> None:
        def items() -> Iterator[dict]:
            return ({"x": np.full((64 + index % 2, 256), index, "f4"), "y": index} for index in range(1000))

        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        with mock.patch("tutti.columns.BLOCK_BYTES", 1 << 20):
            written = self.write(Plain(), items())
        self.assertLess(tracemalloc.get_traced_memory()[1], 8 << 20)  # of 66 MB
        self.assertEqual(written.read("x")["values"][-1, -1], 999)

    def test_sequences_lie_end_to_end_and_the_example_is_padded(self) -> None:
        streams = [{"name": "x", "pad": 9}, {"name": "extra", "fill": "mask", "like": "x"}]
        written = self.write(Plain(), {"x": [[], [1, 2, 3], [4]], "y": [0, 1, 2]}, data={"streams": streams})
        self.assertEqual(written.read("x")["values"].tolist(), [1, 2, 3, 4])
        self.assertEqual(written.read("x")["lengths"].tolist(), [0, 3, 1])
        self.assertEqual(written.example["x"].tolist(), [[9, 9, 9], [1, 2, 3], [4, 9, 9], [9, 9, 9]])
        self.assertEqual(written.example["extra"].tolist(), [[0, 0, 0], [1, 1, 1], [1, 0, 0], [0, 0, 0]])
        self.assertEqual(written.lengths, {"x": range(1, 4), "extra": range(1, 4)})

    def test_lengths_may_differ_between_the_splits_alone(self) -> None:
        written = self.write(Plain(), {"x": np.ones((2, 3)), "y": [0, 1]}, {"x": np.ones((1, 5)), "y": [0]})
        self.assertEqual([written.read("x", split)["lengths"].tolist() for split in ("train", "eval")], [[3, 3], [5]])
        self.assertEqual(written.lengths, {"x": range(3, 6)})

    def test_the_example_is_what_the_stream_gives(self) -> None:
        x = np.arange(8 * 6, dtype="u1").reshape(8, 3, 2)
        keys = {"name": "x", "transpose": [1, 0], "scale": [0.5, 2], "shift": 1}
        written = self.write(Plain(), {"x": x, "y": x}, data={"streams": [keys]})
        self.assertEqual(written.streams["x"], keys | {"train": "train-x.npy"})
        np.testing.assert_array_equal(written.example["x"], x[:4].transpose(0, 2, 1) * [[0.5], [2]] + 1)

    def test_which_names_are_inputs(self) -> None:
        ids = [[1, 2], [3]]
        text, own = {"kind": "cross_entropy", "target": "labels"}, {"kind": "output"}
        masked = ["attention_mask", "input_ids"]
        cases = [
            (Open(), ["x", "more", "y"], JOB["loss"], ["more", "x"]),
            (Plain(), ["x", "extra"], {"kind": "mse", "target": "extra"}, ["extra", "x"]),
            (nn.Identity(), ["x", "y"], JOB["loss"], ["input"]),
            (nn.Identity(), ["y"], JOB["loss"], ["input"]),
            (Text(), ["input_ids", "labels"], text, masked),
            (Text(), ["input_ids"], text | {"target": "input_ids"}, masked),
            (Text(), ["input_ids", "labels"], own, [*masked, "labels"]),
            (Text(is_encoder_decoder=True), ["input_ids", "labels"], text, [*masked, "labels"]),
        ]
        for module, names, loss, inputs in cases:
            with self.subTest(module=module, names=names, loss=loss):
                written = self.write(module, dict.fromkeys(names, ids), loss=loss)
                self.assertEqual(sorted(written.example), inputs)
                if "labels" in inputs:
                    self.assertEqual(written.example["labels"][1].tolist(), [3, -100])

    def test_a_name_that_nothing_reads_is_pointed_out(self) -> None:
        with self.assertWarnsRegex(UserWarning, '"extre"'):
            self.assertEqual(list(self.write(Plain(), {"x": [1], "y": [1], "extre": [1]}).streams), ["x", "y"])

    def test_bad_data_is_refused_and_leaves_nothing(self) -> None:
        y = [0.0, 1.0]
        cases = [
            ({"x": [1, 2, 3], "y": y}, 'data["x"] has 3 samples, but data["y"] has 2'),
            ({"extra": y, "y": y}, 'forward needs "x"'),
            ({"x": y}, 'loss reads "y"'),
            ({"x": ["a", "b"], "y": y}, "holds text"),
            ({"x": [1, None], "y": y}, "sample 1 holds None"),
            ({"x": np.ones(2, complex), "y": y}, "is complex"),
            ({"x": [np.ones((2, 3)), np.ones((2, 4))], "y": y}, "only in their first axis"),
            ({"x": [[[1], [1, 2]], [[1]]], "y": y}, "sample 0 is no array"),
            ({"x": [[], 1], "y": y}, "single numbers"),
            ({"x": [[], []], "y": y}, "every sample is empty"),
            ({"x": 3.0, "y": y}, "an entry for each sample"),
            ({"x": np.ones((0, 2)), "y": []}, "no samples"),
            ([], "no samples"),
            ([{"x": 1, "y": 1}, {"x": 1}], 'sample 1 has no "y"'),
            (torch.utils.data.TensorDataset(torch.ones(2)), "is a tuple"),
            (torch.utils.data.DataLoader([{"x": 1, "y": 1}]), ".dataset"),
            ("data.csv", "is a str"),
        ]
        for data, message in cases:
            with self.subTest(message):
                with self.assertRaises(tutti.Error) as caught:
                    tutti.prepare(Plain(), data, JOB, dir="a/b")
                self.assertIn(message, str(caught.exception))
                self.assertFalse(Path("a").exists())

    def test_a_job_that_is_no_job_is_refused(self) -> None:
        cases = [
            ({"optimizer.lr": 1}, "is no name"),
            ({"optimizer": {"lr": float("nan")}}, "optimizer.lr must be a finite"),
            ({"optimizer": {"kind": torch.optim.SGD}}, "optimizer.kind is a type"),
            ({"model": {"file": "a.onnx"}}, "model.file"),
            ({"data": {"streams": [{"name": "z"}]}}, 'stream "z", which the data lacks'),
            ({"data": {"streams": [{"name": "x", "train": "x.npy"}]}}, "is about files"),
        ]
        for groups, message in cases:
            with self.subTest(message), self.assertRaisesRegex(tutti.Error, message):
                tutti.prepare(Plain(), {"x": [1], "y": [1]}, JOB | groups)
