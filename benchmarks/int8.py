"""An image in, boxes out: `yolojax.load` of an int8 file, against float32 in other runtimes.

python -m benchmarks.int8 MODEL DATA [--size 416]
"""

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import yolojax
from benchmarks.inference import Workload, build_onnx_runtime, build_openvino, build_pytorch, build_yolojax
from benchmarks.timing import create_repeated_call, run_interleaved_benchmarks
from yolojax.images import read_image


def build_exported(workload: Workload, path: Path) -> Callable:
    detector, images = yolojax.load(path), cycle(workload.images)
    return lambda: detector(next(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--int8", type=Path, help="an existing int8 export of the model at that size")
    args = parser.parse_args()
    model = yolojax.load(args.model, image_size=args.size).model
    images = list(map(read_image, [*yolojax.data.open_dataset(args.data).values()][-1][:16]))
    with tempfile.TemporaryDirectory() as directory:
        (float_path,) = yolojax.export_model(model, Path(directory, "float32.onnx"))
        int8_path = args.int8 or Path(directory, "int8.onnx")
        if not args.int8:
            yolojax.export_model(model, int8_path, precision="int8", data=args.data, force=True)
        workload = Workload(model, float_path, images, 1)
        calls = {
            "yolojax, int8": create_repeated_call(build_exported, workload, int8_path),
            "yolojax, float32": create_repeated_call(build_yolojax, workload),
            "ONNX Runtime, float32": create_repeated_call(build_onnx_runtime, workload),
            "ONNX Runtime, int8": create_repeated_call(build_onnx_runtime, workload._replace(onnx=int8_path)),
        }
        if importlib.util.find_spec("openvino"):
            calls["OpenVINO, float32"] = create_repeated_call(build_openvino, workload)
            calls["OpenVINO, int8"] = create_repeated_call(build_openvino, workload._replace(onnx=int8_path))
        if importlib.util.find_spec("torch"):
            calls["PyTorch, float32"] = create_repeated_call(build_pytorch, workload)
        for name, timing in run_interleaved_benchmarks(calls).items():
            print(f"{name}: {1000 * timing.seconds:.1f} ms")


if __name__ == "__main__":
    main()
