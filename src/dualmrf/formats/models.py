"""Reading and writing a model in the format that its file name says."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from dualmrf.factors.fully_connected import MOST_LISTED
from dualmrf.formats import uai
from dualmrf.formats.bif import read_bif, write_bif
from dualmrf.formats.cfn import read_cfn
from dualmrf.formats.dimacs import read_dimacs
from dualmrf.formats.foreign import other_format
from dualmrf.formats.libdai import read_fg
from dualmrf.formats.native import read_native, write_native
from dualmrf.formats.opengm import read_hdf5
from dualmrf.formats.streams import format_suffix
from dualmrf.formats.toulbar2_writers import write_cfn, write_wcsp
from dualmrf.formats.wcsp import read_wcsp
from dualmrf.model.long_range import has_long_range, with_pairs_listed
from dualmrf.model.model import Model
from dualmrf.runtime.files import FormatError, PathLike

_NAMED_IN_HDF5 = re.compile(r"(.*\.(?:h5|hdf5)):([^\\/]+)", re.IGNORECASE)
_READERS: dict[str, Callable[[PathLike], Model]] = {
    ".uai": uai.read_uai,
    ".bif": read_bif,
    ".wcsp": read_wcsp,
    ".cfn": read_cfn,
    ".cnf": read_dimacs,
    ".wcnf": read_dimacs,
    ".fg": read_fg,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".mrf": read_native,
    ".crf": read_native,  # which says that a CRF is not a model
}
_WRITERS: dict[str, Callable[[Model, PathLike], None]] = {
    ".uai": uai.write_uai,
    ".lg": uai.write_uai,
    ".wcsp": write_wcsp,
    ".cfn": write_cfn,
    ".mrf": write_native,
    ".bif": write_bif,
}


def read(path: PathLike, evidence: PathLike | Mapping[Any, Any] | None = None) -> Model:
    """The model in a .mrf, .h5, .bif, .wcsp, .cfn, .cnf, .wcnf, .fg, .LG or .uai file.

    Text may be compressed as .gz, .bz2 or .xz.
    `evidence` is a UAI evidence file or {variable: label}, on which the model is conditioned.
    "file.h5:name" picks one of the models in an HDF5 file.
    """
    model = _read_model(path)
    if evidence is None:
        return model
    if isinstance(evidence, Mapping):
        return model.condition(evidence)
    observed = uai.read_evidence(evidence)
    try:
        return model.condition(observed, by_name=False)
    except (ValueError, TypeError) as error:
        raise FormatError(evidence, str(error)) from None


def _read_model(path: PathLike) -> Model:
    if named := _NAMED_IN_HDF5.fullmatch(str(path)):
        return read_hdf5(named[1], named[2])
    suffix = format_suffix(path) if format_suffix(path) in _READERS else ".uai"
    try:
        return _READERS[suffix](path)
    except FormatError:
        if cause := other_format(path, suffix):
            raise FormatError(path, cause) from None
        raise


def write(model: Model, path: PathLike) -> None:
    """Write a model as .mrf, or as .uai, .LG, .bif, .wcsp or .cfn, which may go on with .gz, .bz2 or .xz."""
    if not isinstance(model, Model):
        raise TypeError(f"write takes the model and then the path, but got a {type(model).__name__} first")
    if format_suffix(path) not in _WRITERS:
        raise FormatError(path, f"the name must end in one of {', '.join(_WRITERS)}, to say the format")
    if format_suffix(path) == ".mrf" and not str(path).lower().endswith(".mrf"):
        raise FormatError(path, "a .mrf file is an archive already, and cannot be compressed again")
    if has_long_range(model) and format_suffix(path) != ".mrf":
        if model.num_variables > MOST_LISTED:
            raise FormatError(path, "a fully connected term has too many pairs to list; write a .mrf file")
        model = with_pairs_listed(model)
    _WRITERS[format_suffix(path)](model.for_reading(), path)
