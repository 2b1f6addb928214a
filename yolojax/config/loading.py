"""Reads a config file, and overrides settings by dotted key."""

import runpy
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from yolojax import presets
from yolojax.config.schema import Config, flatten_config
from yolojax.config.suggestions import UnknownSettingError
from yolojax.errors import UserError
from yolojax.user_code import UserCode, build_decode_hook

LENGTH_KEYS = ("train.minutes", "train.steps", "train.epochs")  # in order of precedence


def list_bundled_configs() -> dict[str, Path]:
    """Return the file of each bundled config, by name."""
    return {path.stem: path for path in sorted(Path(presets.__path__[0]).glob("[!_]*.py"))}


def load_config(source: str | Path) -> Config:
    """Return `get_config()` of the Python file `source`, or of the bundled config with that name."""
    bundled = list_bundled_configs()
    path = bundled.get(str(source), Path(source).expanduser())
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{source} is not a config. Give a Python file, or one of {', '.join(bundled)}")
    try:
        config = runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path} line {line_numbers[-1]}" if line_numbers else path
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{location}: {cause}") from None
    if not isinstance(config, Config):
        raise UserError(f"{path} must define get_config(), which returns a yolojax.config.Config")
    return validate_config(config, str(path))


def open_config(source: str | Path | Config) -> Config:
    return source if isinstance(source, Config) else load_config(source)


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """Return `config` with `changes` such as `{"train.batch_size": 16}`. Strings are parsed by type."""
    for key, value in changes.items():
        settings = flatten_config(config)
        if key not in settings:
            raise UnknownSettingError(key, list(settings))
        if key in LENGTH_KEYS:
            settings |= {"train.minutes": None, "train.steps": None}
        settings[key] = _parse_value(value, settings[key])
        config = unflatten_config(settings, f"{key}={value}")
    return config


def unflatten_config(settings: Mapping[str, Any], origin: str, user_code: Iterable[UserCode] = ()) -> Config:
    """Invert `flatten_config`, with validation. Error messages start with `origin`.

    Stored names of custom code are resolved among `user_code`.
    """
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return validate_config(tree, origin, user_code)


def validate_config(
    config: Config | Mapping[str, Any], origin: str, user_code: Iterable[UserCode] = ()
) -> Config:
    """Check the type and range of each setting, which the constructors do not."""
    user_code = list(user_code)

    def encode_value(value: object) -> str:
        user_code.extend([value] if isinstance(value, UserCode) else [])
        return str(value)

    try:
        tree = msgspec.to_builtins(config, enc_hook=encode_value)
        return msgspec.convert(tree, Config, strict=False, dec_hook=build_decode_hook(user_code))
    except msgspec.ValidationError as error:
        raise UserError(f"{origin}: {str(error).replace('`$.', '`')}") from None


def _parse_value(value: Any, current_value: Any) -> Any:
    """Parse lists, `none` and fractions such as `.5`. msgspec parses other numbers and booleans."""
    if not isinstance(value, str) or isinstance(current_value, str):
        return value
    if isinstance(current_value, tuple):
        return value.strip("[]()").replace(",", " ").split()
    if value.lower() in ("none", "null"):
        return None
    return f"0{value}" if value.startswith(".") and value[1:].isdigit() else value
