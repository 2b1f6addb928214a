"""Opening a `Model` from a run directory, a weights file, a pretrained model's name or a loaded object."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from yolojax.config import Config
from yolojax.config.loading import open_config
from yolojax.darknet.loading import load_darknet_model
from yolojax.darknet.names import find_names, generate_numbered_names, read_names
from yolojax.errors import UserError
from yolojax.graph import Graph
from yolojax.models.exported import EXPORTED_SUFFIXES, open_exported_model
from yolojax.models.model import Model
from yolojax.models.pretrained import COCO_NAMES, PRETRAINED_MODELS, get_coco_ids, identify_pretrained_model
from yolojax.models.timm_checkpoint import is_timm_checkpoint, load_backbone_variables
from yolojax.models.yolox import read_yolox_checkpoint
from yolojax.runtime.cache import get_cache_directory
from yolojax.storage.bucket import is_url, open_run_storage
from yolojax.user_code import UserCode

_UNSUPPORTED_SUFFIXES = (".cfg", ".names", ".data", ".stablehlo", ".pt")


@runtime_checkable
class HasModel(Protocol):
    """An object that wraps a `Model`, such as a `Detector`."""

    @property
    def model(self) -> Model: ...


type ModelSource = str | Path | Model | HasModel


def open_model(
    source: ModelSource,
    *,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    config: str | Path | Config | None = None,
) -> Model:
    """Return the complete model that `source` specifies.

    `cfg` overrides the `.cfg` file of Darknet weights. `names` is a file of class names for any `source`.
    `config` supplies the code of a run's custom backbone or head.
    """
    return _open_source(source, None, cfg, names, open_config(config).user_code if config else ())


def open_pretrained(
    source: ModelSource, fallback: Graph, *, cfg: str | Path | None = None, names: str | Path | None = None
) -> Model:
    """Return a model to fine-tune. Unlike `open_model`, it may have variables for its first layers only.

    A Darknet file without a detector's cfg is read as a prefix of `fallback`, or as all of `fallback` with
    the class count that matches the file's size.
    """
    return require_layers(_open_source(source, fallback, cfg, names, fallback.user_code))


def require_layers(model: Model) -> Model:
    if model.program:
        raise UserError("an exported file can only predict and be evaluated. Give the model that it is from")
    return model


def read_model_graph(source: ModelSource) -> Graph:
    """Return the network of `source`, without downloading it or initialising a JAX backend."""
    if isinstance(source, str | Path):
        if _is_pretrained_name(source):
            return PRETRAINED_MODELS[str(source)].build_graph()
        if (path := Path(source).expanduser()).is_dir():
            from yolojax.storage.run_directory import read_manifest

            return read_manifest(path).graph
    return require_layers(open_model(source)).graph


def _is_pretrained_name(source: str | Path) -> bool:
    """Only a file or a run directory shadows a pretrained model's name; a checkout of that name does not."""
    path = Path(source)
    return str(source) in PRETRAINED_MODELS and not (path.is_file() or (path / "config.json").is_file())


def _open_source(
    source: ModelSource,
    fallback: Graph | None,
    cfg: str | Path | None,
    names: str | Path | None,
    user_code: Sequence[UserCode],
) -> Model:
    if isinstance(source, Model | HasModel):
        if cfg:
            raise UserError(f"{cfg}: a loaded model already defines its network. Omit `cfg`")
        model = source if isinstance(source, Model) else source.model
    else:
        model = _open_path(
            source, fallback, Path(cfg).expanduser() if cfg else None, user_code, search_names=not names
        )
    return _override_names(model, Path(names).expanduser()) if names else model


def _open_path(
    source: str | Path,
    fallback: Graph | None,
    cfg: Path | None,
    user_code: Sequence[UserCode],
    *,
    search_names: bool,
) -> Model:
    path = Path(source).expanduser()
    if is_timm_checkpoint(source):
        if not fallback:
            raise UserError(f"{source}: is a backbone, so it can only initialise training, as `weights`")
        variables = load_backbone_variables(source, fallback)
        return Model(fallback, variables, generate_numbered_names(fallback.classes))
    if _is_pretrained_name(source):
        path = _download_pretrained(str(source), hint='(or pass `weights="none"`)' if fallback else "")

    if path.is_dir() or is_url(source):
        if cfg:
            raise UserError(f"{source}: a run directory already defines its network. Omit `cfg`")
        from yolojax.storage.run_directory import read_model

        with open_run_storage(source, is_writer=False) as storage:
            return read_model(storage.directory, user_code)
    if not path.exists():
        raise UserError(
            f"{source}: no such model. Give a run directory, a Darknet .weights file, a YOLOX .pth file, "
            f"or one of {', '.join(PRETRAINED_MODELS)}"
        )
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise UserError(
            f"{path}: cannot be loaded as a model. "
            "Give a run directory, or a .weights, .pth, .onnx or .tflite file"
        )
    if cfg and path.suffix.lower() in (".pth", *EXPORTED_SUFFIXES):
        raise UserError(f"{path}: already defines its network. Omit `cfg`")
    if path.suffix.lower() in EXPORTED_SUFFIXES:
        return open_exported_model(path.read_bytes(), path)
    if path.suffix.lower() == ".pth":
        return _load_yolox_model(path, search_names=search_names)
    return load_darknet_model(path, cfg=cfg, fallback=fallback, search_names=search_names)


def _load_yolox_model(path: Path, *, search_names: bool) -> Model:
    graph, variables = read_yolox_checkpoint(path)
    default_names = COCO_NAMES if identify_pretrained_model(path) else ()
    names = (
        find_names([path], graph.classes, default_names)
        if search_names
        else generate_numbered_names(graph.classes)
    )
    return Model(graph, variables, names, get_coco_ids(default_names or names))


def _download_pretrained(name: str, hint: str) -> Path:
    from yolojax.runtime.download import fetch_file

    model = PRETRAINED_MODELS[name]
    return fetch_file(
        Path(model.url).name, [model.url], model.checksum, get_cache_directory("models"), hint=hint
    )


def _override_names(model: Model, path: Path) -> Model:
    names = read_names(path)
    if len(names) != len(model.names):
        raise UserError(f"{path}: has {len(names)} names, but the model has {len(model.names)} classes")
    return replace(model, names=names, category_ids=model.category_ids or get_coco_ids(names))
