"""A run's initial model: the config's network or a pretrained one, adapted to the dataset."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from msgspec.structs import replace

from yolojax import network
from yolojax.config import Config
from yolojax.darknet import read_cfg
from yolojax.data import Dataset
from yolojax.errors import UserError
from yolojax.graph import (
    Graph,
    compute_variable_shapes,
    find_predictor_index,
    get_layer_name,
    with_classes,
    with_image_size,
)
from yolojax.heads import build_head
from yolojax.heads.base import have_same_shapes
from yolojax.layers import Output
from yolojax.metrics.names import canonicalize_class_name, match_class_names
from yolojax.models.model import Model
from yolojax.models.pretrained import PRETRAINED_MODELS
from yolojax.storage.model_loading import open_pretrained
from yolojax.storage.run_directory import CONFIG, read_manifest
from yolojax.structs import Variables
from yolojax.training.input_fitting import fit_graph_to_data

log = logging.getLogger(__name__)


class InitialModel(NamedTuple):
    model: Model
    crop_size: tuple[int, int]  # (width, height) of a training sample
    pretrained_layer_count: int  # the index of the first layer with random weights
    has_pretrained_class: bool


def initialize_model(config: Config, dataset: Dataset, pretrained: Model | None = None) -> InitialModel:
    """Return the model to train on `dataset`. `pretrained` takes precedence over `config.weights`."""
    graph, settings = config.network, config.train
    if pretrained or config.weights.lower() != "none":
        pretrained = open_pretrained(pretrained or config.weights, graph, cfg=config.cfg, names=config.names)
        if _should_use_pretrained_graph(pretrained.graph, config):
            graph, may_fit_input = _adopt_graph(pretrained.graph, config)
            settings = replace(settings, fit_input=may_fit_input)
    elif config.cfg:
        graph, may_fit_input = _adopt_graph(read_cfg(Path(config.cfg).expanduser()), config)
        settings = replace(settings, fit_input=may_fit_input)
    is_pretrained = bool(
        pretrained and _find_predictors(graph).keys() <= pretrained.variables["params"].keys()
    )
    graph = with_classes(graph, len(dataset.classes))
    graph, crop_size = fit_graph_to_data(graph, settings, dataset["train"], is_pretrained=is_pretrained)

    variables = initialize_variables(graph, settings.seed)
    class_indices = _find_pretrained_classes(dataset.classes, pretrained.names if pretrained else ())
    transferred = _transfer_weights(pretrained, graph, class_indices, variables) if pretrained else set()
    random_indices = (i for i in compute_variable_shapes(graph) if get_layer_name(i) not in transferred)
    model = Model(graph, variables, dataset.classes, dataset.category_ids, holdout=dataset.holdout)
    return InitialModel(
        model, crop_size, min(random_indices, default=len(graph.layers)), bool((class_indices >= 0).any())
    )


def initialize_variables(graph: Graph, seed: int) -> Variables:
    """Return random host variables whose predictors start at the head's priors."""
    variables, head = jax.tree.map(np.array, network.init(graph, jax.random.key(seed))), build_head(graph)
    for name, output_layer in _find_predictors(graph).items():
        variables["params"][name] = head.initialize_predictor(output_layer, variables["params"][name], seed)
    return variables


def _find_predictors(graph: Graph) -> dict[str, Output]:
    """Return each output layer by the name of its predictor."""
    return {get_layer_name(find_predictor_index(graph, index)): layer for index, layer in graph.heads.items()}


def _should_use_pretrained_graph(graph: Graph, config: Config) -> bool:
    """A classifier is only a detector's backbone, and named weights of `config.network` keep its input."""
    has_same_shapes = compute_variable_shapes(graph) == compute_variable_shapes(config.network)
    if config.weights in PRETRAINED_MODELS and has_same_shapes:
        return False
    return graph.is_classifier == config.network.is_classifier


def _adopt_graph(graph: Graph, config: Config) -> tuple[Graph, bool]:
    """Return the graph to train, and whether to fit its input size: not if its author chose a custom one."""
    directory, configured = Path(config.weights).expanduser(), config.network
    if (directory / CONFIG).is_file():
        manifest = read_manifest(directory)
        if config.train.fit_input and manifest.settings["train.fit_input"]:
            # `graph` may be enlarged or tiled for that run's data.
            return replace(with_image_size(graph, manifest.crop_size), tile_size=0), True
        return graph, False
    has_same_input = (graph.width, graph.height) == (configured.width, configured.height)
    shapes = compute_variable_shapes(with_classes(graph, configured.classes))
    return graph, config.train.fit_input and has_same_input and shapes == compute_variable_shapes(configured)


def _find_pretrained_classes(class_names: Sequence[str], pretrained_names: Sequence[str]) -> np.ndarray:
    """Return the index in `pretrained_names` of each class, or of its singular, or -1."""
    indices = match_class_names(class_names, pretrained_names)
    for suffix in ("s", "es"):
        plurals = [canonicalize_class_name(name) + suffix for name in pretrained_names]
        indices = np.where(indices < 0, match_class_names(class_names, plurals), indices)
    return indices


def _transfer_weights(
    pretrained: Model, graph: Graph, class_indices: np.ndarray, variables: Variables
) -> set[str]:
    """Overwrite each layer of `variables` that `pretrained` is compatible with, and return their names."""
    head, source = build_head(graph), pretrained.variables
    predictors, source_predictors = _find_predictors(graph), _find_predictors(pretrained.graph)
    transferred = set()
    for name, initial in variables["params"].items():
        source_params, output_layer = source["params"].get(name), predictors.get(name)
        if not source_params or type(output_layer) is not type(source_predictors.get(name)):
            continue
        if output_layer:
            params = head.transfer_predictor(output_layer, source_params, initial, class_indices)
        else:
            params = source_params if have_same_shapes(source_params, initial) else None
        if params:
            variables["params"][name] = params
            transferred.add(name)
        if params is source_params and name in variables["batch_stats"]:
            variables["batch_stats"][name] = source["batch_stats"][name]

    if not transferred:
        raise UserError("no layer of `weights` is compatible with the network. Choose the matching `config`")
    log.info(
        "%d of %d weighted layers start from pretrained weights.", len(transferred), len(variables["params"])
    )
    return transferred
