"""What the tests of detectors share."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from samples import Listener

from labelclean.detector import checkpoints

BACKBONE = "test_resnet"


def weights(folder):
    return load_file(Path(folder, checkpoints.WEIGHTS))


def assert_same_weights(first, second, tolerance=0):
    torch.testing.assert_close(weights(first), weights(second), atol=tolerance, rtol=0)


class Interrupter(Listener):
    def __init__(self, epoch):
        super().__init__()
        self._line = f"Epoch {epoch}/"

    def info(self, message):
        if message.startswith(self._line):
            raise KeyboardInterrupt
