"""The other side of python_formats.cpp: `write`, then `check`; or `convert`. All take FOLDER."""

import bz2
import gzip
import io
import itertools
import lzma
import math
import os
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import safetensors
import safetensors.torch
import torch

DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
SHAPES = [(), (0,), (2, 0, 3), (5,), (3, 1, 4, 2)]
# Each spans several of the tiles in which Fortran order is transposed.
LARGE_SHAPES = [(150_001, 3), (3, 150_001), (70, 71, 131)]
METADATA = {"format": "pt", 'a "quoted" key': "naïve\n\\ 数据 \U0001f411", "": ""}


def sample(dtype, shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    random = np.random.default_rng(size)
    raw = random.integers(2 if dtype == "bool" else 256, size=size, dtype="uint8")
    return raw.view(dtype).reshape(shape)


def arrays():
    large = itertools.product(["float32"], LARGE_SHAPES)
    for dtype, shape in [*itertools.product(DTYPES, SHAPES), *large]:
        yield f"{dtype}-{'x'.join(map(str, shape))}", sample(dtype, shape)


def tensors():
    result = {k: torch.from_numpy(a) for k, a in arrays() if a.dtype != "complex128"}
    result['layer "é".weight'] = torch.linspace(-3, 3, 6, dtype=torch.bfloat16).reshape(2, 3)
    return result


def describe(dtype, shape, data):
    return f"{dtype} {list(shape)}\n".encode() + data


def describe_array(array):
    return describe(array.dtype, array.shape, array.tobytes())


def describe_tensor(tensor):
    data = tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return describe(str(tensor.dtype).removeprefix("torch."), tensor.shape, data)


def written(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def npy(array):
    return written(lambda f: np.save(f, array))


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", "1,2\n")


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("x.npy"))


def refused_files():
    a = np.arange(6.0)
    t = torch.ones(2)
    return {
        "savez wrote to it more than once": written(lambda f: (np.savez(f, a), np.savez(f, a))),
        "ZIP archive": written(write_zip),
        "tar archive": written(write_tar),
        "torch.save+save_file": written(lambda f: torch.save({"t": t}, f)),
        "PyTorch file": written(lambda f: torch.save(t, f, _use_new_zipfile_serialization=False)),
        "Python pickle": pickle.dumps(a),
        "gzip+gunzip": gzip.compress(npy(a)),
        "bzip2": bz2.compress(npy(a)),
        "with xz": lzma.compress(npy(a)),
        "CSV": written(lambda f: np.savetxt(f, a)),
        "Python objects+astype": npy(np.array([[1], [2, 3]], dtype=object)),
        "text+return_inverse": npy(np.array(["cat", "dog"])),
        "dates+int64": npy(np.array(["2020-01-01"], dtype="datetime64[D]")),
        "structured": npy(np.zeros(2, dtype=[("a", "f4"), ("b", "i2")])),
        "bfloat16+safetensors": npy(np.zeros(2, dtype="V2")),
        "drover lacks+float64": npy(np.zeros(2, dtype=np.longdouble)),
        "more than once": npy(a) + npy(a),
        "F8_E4M3": safetensors.torch.save({"t": t.to(torch.float8_e4m3fn)}),
    }


class Unseekable(io.BytesIO):
    """Makes zipfile put each member's sizes after its data."""

    def seek(self, *_):
        raise io.UnsupportedOperation


def compressible():
    """Arrays whose deflate streams have repeats and short codes, and end in every way."""
    random = np.random.default_rng(0)
    for size in [*range(1, 40), 70_000, 1_000_000]:
        yield f"zeros-{size}", np.zeros(size, "uint8")
        yield f"skewed-{size}", random.geometric(0.7, size).astype("uint8")


def write_archives(folder, members):
    easy = dict(compressible())
    for name, array in easy.items():
        (folder / "expected" / name).write_bytes(describe_array(array))
    np.savez(folder / "npz/stored", **members)
    np.savez_compressed(folder / "npz/deflated", **members, **easy)
    small = {name: array for name, array in easy.items() if array.size < 100}
    with mock.patch.multiple(zipfile, ZIP64_LIMIT=100, ZIP_FILECOUNT_LIMIT=1):
        np.savez_compressed(folder / "npz/zip64", **small)
    stream = Unseekable()
    np.savez_compressed(stream, **small)
    (folder / "npz/streamed.npz").write_bytes(stream.getvalue())
    np.savez(folder / "npz/commented", **small)
    with zipfile.ZipFile(folder / "npz/commented.npz", "a") as archive:
        archive.comment = b"x" * 65535
    np.savez_compressed(
        folder / "mixed",
        np.arange(3, dtype="int32"),
        labels=["cat", "dog"],
        settings={"rate": 0.1},
        records=np.zeros(2, dtype=[("a", "f4")]),
        größe=np.int32(7),
    )


def write(folder):
    for name in ("npy", "npz", "expected", "refused", "back"):
        (folder / name).mkdir()
    versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
    members = {}
    for (stem, array), order, endian in itertools.product(arrays(), "CF", ["little", "big"]):
        name = f"{stem}-{order.lower()}-{endian}"
        stored = members[name] = array.astype(array.dtype.newbyteorder(endian), order=order)
        with (folder / "npy" / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, stored, next(versions))
        (folder / "expected" / name).write_bytes(describe_array(array))
    write_archives(folder, members)
    safetensors.torch.save_file(tensors(), folder / "all.safetensors", METADATA)
    for name, tensor in tensors().items():
        (folder / "expected" / name).write_bytes(describe_tensor(tensor))
    for name, data in refused_files().items():
        (folder / "refused" / name).write_bytes(data)


def check(folder):
    for stem, array in arrays():
        loaded = np.load(folder / "back" / f"{stem}-c-little.npy")
        assert describe_array(loaded) == describe_array(array), stem
    with safetensors.safe_open(folder / "back" / "all.safetensors", "pt") as file:
        assert file.metadata() == METADATA
        assert set(file.keys()) == set(tensors())
        for name, tensor in tensors().items():
            assert describe_tensor(file.get_tensor(name)) == describe_tensor(tensor), name


def convert(folder):
    os.chdir(folder)
    columns = {"x": [1.5, 2.5], "y": [True, False], "town": ["York", "Bath"]}
    pd.DataFrame(columns).to_csv("table.csv")
    exec(Path("recipe").read_text(), {"numpy": np, "pandas": pd, "path": "table.csv"})


if __name__ == "__main__":
    {"write": write, "check": check, "convert": convert}[sys.argv[1]](Path(sys.argv[2]))
