#!/usr/bin/env python3
"""Writes small valid files for the fuzzers to start from, in FOLDER/READER/corpus, with the standard library alone.

Usage: seeds.py FOLDER
"""

import gzip
import io
import json
import math
import struct
import sys
import zipfile
import zlib
from pathlib import Path

Attribute = int | float | str | list[int] | bytes  # bytes are a graph
FLOAT, INT64 = 1, 7

JOB = """model = { file = "model.onnx"; };
data = { streams = ({ name = "x"; train = "x.npy"; }, { name = "target"; train = "x.npy"; }); };
loss = { kind = "mse"; target = "target"; };
optimizer = { kind = "adam"; lr = 1e-3; };
batch = { global = 2; };
train = { steps = 1; };
output = { dir = "run"; };
"""
MORE_KEYS = """anchors = ({ name = "grad:w"; kind = "every"; every = 2; }); /* a comment */
parallel = { stages = 2; schedule = "gpipe"; placement = ({ nodes = "a*"; stage = 0x1; }); timeout = 60L; };
compiler = { inplace = false; };
"""


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number: int, *values: int | float | str | bytes) -> bytes:
    """A protobuf field, once for each value."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            encoded += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def attribute(name: str, value: Attribute) -> bytes:
    number, kind = {float: (2, 1), int: (3, 2), str: (4, 3), bytes: (6, 5), list: (8, 7)}[type(value)]
    return field(1, name) + field(number, *(value if isinstance(value, list) else [value])) + field(20, kind)


def node(operator: str, inputs: str, outputs: str = "y", **attributes: Attribute) -> bytes:
    domain, _, name = operator.rpartition(".")
    names = field(1, *inputs.split(",")) + field(2, *outputs.split(",")) + field(4, name) + field(7, domain)
    return names + field(5, *(attribute(*item) for item in attributes.items()))


def floats(name: str, *dims: int) -> bytes:
    return field(1, *dims) + field(2, FLOAT) + field(8, name) + field(9, struct.pack("<f", 0.5) * math.prod(dims))


def integers(name: str, *values: int) -> bytes:
    return field(1, len(values)) + field(2, INT64) + field(7, *values) + field(8, name)


def model(dims: list[int], initializers: list[bytes], *nodes: bytes, functions: bytes = b"") -> bytes:
    """From x, with a batch axis before `dims`, to y."""
    shape = field(1, field(2, "N"), *(field(1, size) for size in dims))
    x = field(1, "x") + field(2, field(1, field(1, FLOAT) + field(2, shape)))
    graph = field(1, *nodes) + field(5, *initializers) + field(11, x) + field(12, field(1, "y"))
    return field(1, 8) + field(7, graph) + field(8, field(2, 17), field(1, "local") + field(2, 1)) + functions


def models() -> list[bytes]:
    """The first suits JOB. Most start with a weight, so that there is a gradient to compile."""
    image, scaled = [2, 4, 4], node("Mul", "x,w", "h")
    w, channel = floats("w", 1), floats("c", 2)
    branch = field(1, node("Relu", "h", "r")) + field(12, field(1, "r"))
    block = field(1, "Block") + field(4, "a") + field(5, "y") + field(7, node("Tanh", "a")) + field(10, "local")
    tails = [
        ([], [node("MaxPool", "h", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)]),
        ([], [node("AveragePool", "h", kernel_shape=[3, 3], auto_pad="SAME_UPPER")]),
        ([], [node("Transpose", "h", "t", perm=[0, 1, 3, 2]), node("MatMul", "h,t", "s"), node("Softmax", "s")]),
        ([], [node("Einsum", "h,h", equation="b...ij,b...kj->b...ik")]),
        ([], [node("Split", "h", "a,b", axis=2), node("Concat", "b,a", axis=-1)]),
        ([], [node("Shape", "h", "s"), node("Flatten", "h", "f", axis=2), node("Reshape", "f,s")]),
        ([], [node("ReduceMean", "h", axes=[2, -1], keepdims=0)]),
        ([floats("k", 2, 1, 3, 3)], [node("Conv", "h,k", group=2, pads=[1, 1, 1, 1], dilations=[1, 1])]),
        ([floats("k", 2, 1, 2, 2)], [node("ConvTranspose", "h,k", strides=[2, 2], output_padding=[1, 0])]),
        ([channel], [node("BatchNormalization", "h,c,c,c,c", epsilon=1e-5)]),
        ([floats("g", 4)], [node("LayerNormalization", "h,g,g", axis=-1)]),
        ([integers("a", 1), integers("b", -1), integers("c", 2)], [node("Slice", "h,a,b,c,a")]),
        ([integers("i", 3, 0)], [node("Gather", "h,i", axis=2)]),
        ([integers("p", 0, 0, 1, 1, 0, 0, 1, 1)], [node("Pad", "h,p", mode="reflect")]),
        ([integers("s", 2, 2, 8, 6)], [node("Resize", "h,,,s", mode="linear")]),
        ([integers("r", 1, 1, 2, 1)], [node("Tile", "h,r")]),
        ([integers("k", 2)], [node("TopK", "h,k", "y,i")]),
        ([], [node("Cast", "w", "c", to=9), node("If", "c", then_branch=branch, else_branch=branch)]),
    ]
    return [
        model([3], [floats("w", 3, 3), floats("b", 3)], node("Gemm", "x,w,b", transB=1, alpha=0.5)),
        model([2, 3], [floats("w", 1, 8, 3), floats("r", 1, 8, 2)], node("LSTM", "x,w,r", hidden_size=2)),
        model(image, [w], scaled, node("local.Block", "h"), functions=field(25, block + field(9, field(2, 17)))),
        *(model(image, [w, *initializers], scaled, *nodes) for initializers, nodes in tails),
    ]


def npy(descr: str = "<f4", fortran: bool = False, version: int = 1) -> bytes:
    header = f"{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': (2, 3), }}\n".encode()
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(6 * int(descr[2:]))


def npz(compression: int, *names: str) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as archive:
        for name in names:
            with archive.open(f"{name}.npy", "w", force_zip64=len(names) > 1) as member:
                member.write(npy())
    return data.getvalue()


def safetensors() -> bytes:
    a = {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}
    b = {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "a": a, "b": b}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(10)


def zarr_arrays() -> list[bytes]:
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "zarr_stores.zip") as archive:
        files = {Path(name): archive.read(name) for name in archive.namelist()}
    layouts = [(".zarray", ".zattrs", "0.0.0"), ("zarr.json", ".zattrs", "c/0/0/0")]
    return [
        b"\0".join(files.get(path.parent / name, b"{}") for name in names)
        for names in layouts
        for path in files
        if path.name == names[0] and path.parent / names[2] in files
    ]


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


TURNED = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)  # EXIF, with an orientation


def png(colour_type: int, bits: int) -> bytes:
    row = 1 + 4 * bits * {2: 3, 6: 4}.get(colour_type, 1) // 8
    chunks = [
        b"IHDR" + struct.pack(">2I5B", 4, 3, bits, colour_type, 0, 0, 0),
        *([b"PLTE" + bytes(12)] if colour_type == 3 else []),
        b"eXIf" + TURNED,
        b"IDAT" + zlib.compress(bytes(3 * row)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def jpeg(channels: int) -> bytes:
    """A grey one, whose Huffman tables have one code each."""
    table = bytes([1, *[0] * 16])
    segments = [
        (0xE1, b"Exif\0\0" + TURNED),
        (0xDB, bytes([0, *[1] * 64])),
        (0xC0, struct.pack(">BHHB", 8, 9, 20, channels) + b"".join(bytes([c, 0x11, 0]) for c in range(channels))),
        (0xC4, b"\x00" + table + b"\x10" + table),
        (0xDA, bytes([channels]) + b"".join(bytes([c, 0]) for c in range(channels)) + bytes([0, 63, 0])),
    ]
    framed = (struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    return b"\xff\xd8" + b"".join(framed) + bytes(8) + b"\xff\xd9"


def main(folder: Path) -> None:
    idx = [struct.pack(">4B3I", 0, 0, 8, 3, 2, 2, 2) + bytes(8), struct.pack(">4BI2f", 0, 0, 13, 1, 2, 1, 2)]
    examples = sorted(Path(__file__).parents[2].glob("configs/*/job.cfg"))
    seeds = {
        "onnx": models(),
        "job": [JOB.encode(), (JOB + MORE_KEYS).encode(), *(path.read_bytes() for path in examples)],
        "npy": [npy(), npy(">i8", version=2), npy("<f2", fortran=True), npy("|b1", version=3)],
        "npz": [npz(how, *names) for how in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for names in ("x", "xy")],
        "idx": [*idx, *map(gzip.compress, idx)],
        "csv": [b"a,b\n1,2e-3\n", b'\xef\xbb\xbfTitle\r\n\r\n"A"; b ;c\r\n1,5;-2;"x""y"\r\n', b"b\ta\n1\t.5\n"],
        "image": [png(0, 16), png(2, 8), png(3, 2), png(6, 8), jpeg(1), jpeg(3), jpeg(4)],
        "measured": [
            b'{"x": {"mean": [0, 1], "deviation": [1, 2], "scale": [1, 0.5], "shift": [0, -0.5], '
            b'"sample": [4, 3], "stride": 3}}',
            b'{"x": {"a": ["b", "c"], "d": null}}',
        ],
        "safetensors": [safetensors()],
        "zarr": zarr_arrays(),
    }
    for reader, files in seeds.items():
        for number, data in enumerate(files):
            write(folder / reader / "corpus" / f"seed-{number}", data)
    for name, data in {"job.cfg": JOB.encode(), "model.onnx": models()[0], "x.npy": npy()}.items():
        write(folder / "checkpoint" / name, data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
