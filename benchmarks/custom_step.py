"""A training step with an NNX backbone, against the same network as a graph with `fast_paths` off.

python -m benchmarks.custom_step
"""

import jax
from msgspec.structs import replace

import yolojax
from benchmarks.timing import time_in_process
from examples.custom_model import get_config
from yolojax import zoo
from yolojax.config import Config, override
from yolojax.graph import with_classes, with_image_size
from yolojax.runtime.process import configure_process
from yolojax.training import Batch, TrainStep, initialize_variables, iterate_batches


def build_step(config: Config, batch: Batch):
    step = TrainStep(config, config.network)
    state = jax.device_put(step.create_state(initialize_variables(config.network, 0)))
    run_step = jax.jit(step)
    return lambda: jax.block_until_ready(run_step(state, batch, 0, 1e-3))


def main() -> None:
    configure_process(training=True)
    config, net = override(get_config(), {"train.fast_paths": False}), zoo.Builder("relu")
    for filters, stride in [(16, 2), (24, 2), (48, 2), (64, 2), (64, 1)]:
        index = net.conv(filters, 3, stride)
    graphs = config.network, zoo.build_detector(zoo.Backbone(tuple(net.layers), (index,)), neck=False)
    records = yolojax.data.open_dataset("demo:shapes")["train"]
    for size in (160, 416):
        configs = [replace(config, network=with_classes(with_image_size(graph, size), 3)) for graph in graphs]
        batch = jax.device_put(next(iterate_batches(records, configs[0].network, 16)))
        module_seconds, graph_seconds = time_in_process(*(build_step(config, batch) for config in configs))
        print(f"{size} pixels: NNX {1000 * module_seconds:.1f} ms, graph {1000 * graph_seconds:.1f} ms")


if __name__ == "__main__":
    main()
