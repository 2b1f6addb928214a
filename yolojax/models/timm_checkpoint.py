"""ImageNet backbones from the Hugging Face hub, read from timm's safetensors files without PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from yolojax import zoo
from yolojax.errors import UserError
from yolojax.graph import Graph, compute_variable_shapes, get_layer_name
from yolojax.runtime.cache import get_cache_directory
from yolojax.structs import Variables

HUB_URL = "https://huggingface.co"


class PretrainedBackbone(NamedTuple):
    build: Callable[[], zoo.Backbone]
    sha256: str


PRETRAINED_BACKBONES = {
    "timm/resnet18.a1_in1k": PretrainedBackbone(
        zoo.resnet18, "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "timm/resnet50.a1_in1k": PretrainedBackbone(
        zoo.resnet50, "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    ),
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": PretrainedBackbone(
        zoo.mobilenetv4_small, "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
    ),
}


def is_timm_checkpoint(source: object) -> bool:
    return source in PRETRAINED_BACKBONES or Path(str(source)).suffix == ".safetensors"


def load_backbone_variables(source: str | Path, graph: Graph | None = None) -> Variables:
    """Return the variables of the backbone with which `graph` starts.

    `source` is one of `PRETRAINED_BACKBONES`, whose own backbone is the default of `graph`, or a
    `.safetensors` file of one of their architectures.
    """
    pretrained = PRETRAINED_BACKBONES.get(str(source))
    for candidate in [pretrained] if pretrained else PRETRAINED_BACKBONES.values():
        backbone = candidate.build()
        if graph is None or graph.layers[: len(backbone.layers)] == backbone.layers:
            return _read_variables(_download_file(str(source)) if pretrained else Path(source), backbone)
    function_name = pretrained.build.__name__ if pretrained else "resnet18"
    raise UserError(
        f"{source}: the config's network does not start with this backbone. "
        f"Use a config whose network is zoo.build_detector(zoo.{function_name}())"
    )


def _download_file(repository: str) -> Path:
    from yolojax.runtime.download import fetch_file

    name, checksum = f"{Path(repository).name}.safetensors", PRETRAINED_BACKBONES[repository].sha256
    url = f"{HUB_URL}/{repository}/resolve/main/model.safetensors"
    return fetch_file(name, [url], f"sha256:{checksum}", get_cache_directory("models"))


def _read_variables(path: Path, backbone: zoo.Backbone) -> Variables:
    try:
        tensors = safetensors.numpy.load_file(path.expanduser())
    except (safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{path}: is not a safetensors file of NumPy's data types ({error})") from None
    variables: Variables = {"params": {}, "batch_stats": {}}
    for index, shapes in compute_variable_shapes(backbone.build_graph()).items():
        conv, norm = backbone.module_names[index]
        keys = {"kernel": f"{conv}.weight", "scale": f"{norm}.weight", "bias": f"{norm}.bias"}
        keys |= {"mean": f"{norm}.running_mean", "var": f"{norm}.running_var"}
        for collection, expected_shapes in shapes.items():
            arrays = variables[collection][get_layer_name(index)] = {}
            for name, shape in expected_shapes.items():
                array = np.asarray(tensors.get(keys[name], ()), np.float32)
                arrays[name] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
                if arrays[name].shape != shape:
                    raise UserError(f"{path}: has no {keys[name]} that fits the config's backbone")
    return variables
