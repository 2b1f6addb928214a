"""Readers and writers of Darknet's `.cfg`, `.weights` and `.names` files. They do not import JAX."""

from yolojax.darknet.cfg import parse_cfg, read_cfg
from yolojax.darknet.cfg_writer import format_cfg
from yolojax.darknet.names import format_names, read_names
from yolojax.darknet.weights import read_weights, write_weights

__all__ = [
    "format_cfg",
    "format_names",
    "parse_cfg",
    "read_cfg",
    "read_names",
    "read_weights",
    "write_weights",
]
