"""The PyTorch layers. Only these tables import PyTorch, which would add to every other one's memory."""

import importlib


def _jobs():
    return importlib.import_module("benchmarks.torch_jobs")


def torch_chains():
    """batches of 32 sequences against pytorch-crf, in ms"""
    return _jobs().chains()


def torch_tagger():
    """a small BiLSTM-CRF on CoNLL-2000, for two epochs from one seed"""
    return _jobs().tagger()


def torch_grids():
    """the loss and its gradient on four 64×64 pictures with 21 classes, by default and when it has settled"""
    return _jobs().grids()


def torch_segmenter():
    """a per-pixel network trained for 150 steps on such batches, by the budget of sweeps"""
    return _jobs().segmenter()
