"""Write the inputs that a fuzz target starts from: seeds.py TARGET FOLDER."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tosa_cases

LARGEST_SEED = 8192


def arrays() -> Iterator[NDArray[Any]]:
    for dtype in ("?", "u1", "<i2", ">i4", "i8", "u8", "f2", ">f4", "f8"):
        for shape in ((), (0, 3), (3,), (2, 3), (2, 1, 3)):
            yield np.arange(np.prod(shape)).astype(dtype).reshape(shape, order="F")


def npy() -> Iterator[bytes]:
    for index, array in enumerate(arrays()):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
        yield file.getvalue()


def npz() -> Iterator[bytes]:
    for array in arrays():
        for save in (np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, x=np.ones((2, 3)) if array.dtype.kind != "f" else array, ids=array)
            yield file.getvalue()


def idx() -> Iterator[bytes]:
    for code, dtype in {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        for shape in ((4,), (4, 6), (2, 2, 3)):
            header = bytes([0, 0, code, len(shape)]) + np.array(shape, ">u4").tobytes()
            plain = header + np.arange(np.prod(shape)).astype(dtype).tobytes()
            yield from (plain, gzip.compress(plain, mtime=0))


def onnx_node_tests() -> Iterator[bytes]:
    """Each also with its later inputs as weights, whose values the fuzzer can then change."""
    for case in load_model_tests(kind="node"):
        assert case.model is not None
        assert case.data_sets is not None
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        yield model.SerializeToString()
        for port, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
            if port.type.HasField("tensor_type"):
                held: object = value  # Some are TensorProtos, whatever ONNX's annotation says.
                array = (
                    numpy_helper.to_array(held)
                    if isinstance(held, onnx.TensorProto)
                    else np.asarray(held)
                )
                model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        if model.graph.initializer:
            yield model.SerializeToString()


def batch_files() -> Iterator[bytes]:
    yield b'--reduction --sdt=f32,s8 --ddt=f16,u8 --stag=aBx8b --dtag=axb 2x9x3:2x1x3_n"a" # note'
    yield b"--reduction --alg=norm_lp_max,mul --p=2.5 --eps=0.5 4x3:1 --reset --mode=L 7:\\ 1"
    yield b"--reduction --attr-post-ops=,sum:2:1+linear:2:1+binary_add:f32:per_oc:ab 3x4:1x4"
    yield b"--matmul --dt=u8:s8:s32,bf16 --bia-dt=f32 --stag=ba 3x5:5x4:3x4"
    yield b"--conv --dir=FWD_I --mb=1 g2ic4ih5oc2oh3kh3sh2ph1dh0_iw4kw1"
    yield b"--lstm --alg=LBR_GRU,VANILLA_LSTM --direction=concat --lengths=2x1 l1t2mb2slc3dhc4"
    yield b"--lstm --with-peephole=true --schedule=sequence --lengths=2x0x1 sic3 --graph norms"


def tosa() -> Iterator[bytes]:
    return (case.graph.serialize() for case in tosa_cases.all_cases(chains=20))


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "batch": batch_files,
    "idx": idx,
    "npy": npy,
    "npz": npz,
    "onnx": onnx_node_tests,
    "tosa": tosa,
}


def main(target: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        if len(seed) <= LARGEST_SEED:
            (folder / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
