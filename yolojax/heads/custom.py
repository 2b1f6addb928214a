"""The base class of a user's own head."""

from abc import abstractmethod

import numpy as np

from yolojax.heads.base import Head
from yolojax.layers import CustomOutput


class CustomHead(Head[CustomOutput]):
    """A convolutional head. Implement `count_channels`, `compute_loss` and `decode`."""

    is_convolutional = True

    @staticmethod
    @abstractmethod
    def count_channels(classes: int) -> int:
        """Return the channel count of each predictor."""

    def compute_prior_bias(self, layer: CustomOutput) -> np.ndarray:
        return np.zeros(layer.input_channels)
