"""A CRF as the last layer of a PyTorch network."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("dualmrf.torch needs PyTorch: pip install 'dualmrf[torch]'", name="torch")

from dualmrf.torch.chain_layer import CRF
from dualmrf.torch.grid_layer import GridCRFLoss, contrast_weights
from dualmrf.torch.loss import crf_loss

__all__ = ["CRF", "GridCRFLoss", "contrast_weights", "crf_loss"]
