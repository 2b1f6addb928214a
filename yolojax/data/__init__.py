"""Dataset readers. This package does not import JAX, and never writes into a dataset's directory."""

from yolojax.data.dataset import Dataset
from yolojax.data.loading import open_dataset
from yolojax.data.report import DatasetReport
from yolojax.data.splitting import fingerprint, for_training
from yolojax.data.validation.inspection import inspect_images, validate_images
from yolojax.data.validation.problems import Problem

__all__ = [
    "Dataset",
    "DatasetReport",
    "Problem",
    "fingerprint",
    "for_training",
    "inspect_images",
    "open_dataset",
    "validate_images",
]
