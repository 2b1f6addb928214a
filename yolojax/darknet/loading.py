"""Loading a `Model` from a `.weights` file: selecting its graph, class names and category ids."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from yolojax.darknet.cfg import read_cfg
from yolojax.darknet.names import find_names, generate_numbered_names, read_category_ids
from yolojax.darknet.weights import compute_layer_end_offsets, infer_class_count, read_header, read_weights
from yolojax.errors import UserError
from yolojax.graph import Graph, compute_variable_shapes, get_layer_name, with_classes
from yolojax.layers import Conv, Grid
from yolojax.models.model import Model
from yolojax.models.pretrained import COCO_NAMES, get_coco_ids, identify_pretrained_model

log = logging.getLogger(__name__)

# The suffix that Darknet appends to a cfg's stem when it saves a checkpoint or a partial file.
_CHECKPOINT_SUFFIX = re.compile(r"(_(best|last|final|ema|[0-9]+)|\.conv(\.[0-9]+)?)(\.weights)?$")


def load_darknet_model(
    path: Path, *, cfg: Path | None = None, fallback: Graph | None = None, search_names: bool = True
) -> Model:
    """Load the `.weights` file at `path`.

    Args:
        cfg: the network's `.cfg` file. The default is the sibling with a matching stem.
        fallback: the graph to fine-tune. It enables partial files, classifiers and files without a cfg.
        search_names: whether to look for class names in the directories of `path` and `cfg`.
    """
    payload_size = read_header(path).payload_size
    pretrained_model = identify_pretrained_model(path)
    if cfg := cfg or _find_sibling_cfg(path):
        graph = read_cfg(cfg)
        if graph.is_classifier or not graph.heads:
            if not fallback:
                raise UserError(f"{cfg}: has no detection head, so it can only initialise training")
            return _load_classifier_backbone(path, graph, fallback)
    elif pretrained_model:
        graph = pretrained_model.build_graph()
    elif fallback:
        graph = _infer_graph_from_size(path, payload_size, fallback)
    else:
        raise UserError(f"{path}: there is no {path.stem}.cfg in the same directory. Specify it with `cfg`")

    variables = read_weights(path, graph, partial=fallback is not None)
    model = Model(graph, variables, generate_numbered_names(graph.classes), origin="darknet")
    if len(variables["params"]) < len(compute_variable_shapes(graph)):
        _log_partial_load(path, model)
        return model
    default_names = COCO_NAMES if pretrained_model else ()
    if search_names:
        model = replace(model, names=find_names([path, cfg] if cfg else [path], graph.classes, default_names))
    stored_ids = read_category_ids(cfg, graph.classes) if cfg else None
    return replace(model, category_ids=stored_ids or get_coco_ids(default_names or model.names))


def _find_sibling_cfg(weights_path: Path) -> Path | None:
    stems = (weights_path.stem, _CHECKPOINT_SUFFIX.sub("", weights_path.name))
    return next((cfg for stem in stems if (cfg := weights_path.with_name(f"{stem}.cfg")).is_file()), None)


def _infer_graph_from_size(path: Path, payload_size: int, graph: Graph) -> Graph:
    """Return the variant of `graph` whose weights, or first layers' weights, have `payload_size` bytes."""
    variants = [graph]
    # YOLOv1 weights were released both with and without batch norm.
    if any(isinstance(head, Grid) for head in graph.heads.values()):
        variants.append(_toggle_conv_batch_norm(graph))
    for variant in variants:
        if class_count := infer_class_count(variant, payload_size):
            log.info(
                "%s has no cfg. Its size matches the config's network with %d classes", path, class_count
            )
            return with_classes(variant, class_count)
        if payload_size in compute_layer_end_offsets(variant).values():
            return variant
    raise UserError(
        f"{path}: has no cfg in the same directory, and its {path.stat().st_size:,} bytes match neither the "
        "config's network nor its first layers. Specify its `cfg`, or choose the matching `config`"
    )


def _toggle_conv_batch_norm(graph: Graph) -> Graph:
    layers = tuple(
        msgspec.structs.replace(layer, batch_norm=not layer.batch_norm) if isinstance(layer, Conv) else layer
        for layer in graph.layers
    )
    return msgspec.structs.replace(graph, layers=layers)


def _load_classifier_backbone(path: Path, classifier: Graph, detector: Graph) -> Model:
    """Return `detector` with weights for its longest common layer prefix with `classifier`."""
    common_names = []
    for index, (source, target) in enumerate(zip(classifier.layers, detector.layers, strict=False)):
        if source != target:
            break
        common_names.append(get_layer_name(index))
    variables = {
        collection: {name: layers[name] for name in common_names if name in layers}
        for collection, layers in read_weights(path, classifier, partial=True).items()
    }
    if not variables["params"] or classifier.channels != detector.channels:
        raise UserError(
            f"{path}: is a classifier whose first layers differ from those of the config's network. "
            "Choose the matching `config`"
        )
    model = Model(detector, variables, generate_numbered_names(detector.classes), origin="darknet")
    _log_partial_load(path, model)
    return model


def _log_partial_load(path: Path, model: Model) -> None:
    loaded_count, total_count = len(model.variables["params"]), len(compute_variable_shapes(model.graph))
    log.info(
        "%s is a partial file: loaded the first %d of %d weighted layers", path, loaded_count, total_count
    )
