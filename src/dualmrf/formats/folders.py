"""Folders of pictures, and the masks that go with them."""

from pathlib import Path

from dualmrf.formats.images import STACK_SUFFIXES
from dualmrf.runtime.files import has_suffix

_SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm", *STACK_SUFFIXES
MASK_ENDINGS = "", "_mask", "-mask", ".mask", "_gt", "_label", "_seg"


def stem_of(path: Path) -> str:
    """The name without its suffix, which may be .nii.gz or .ome.zarr."""
    return Path(path.stem).stem if has_suffix(path, (".nii.gz", ".ome.zarr")) else path.stem


def pictures_in(path: Path) -> dict[str, Path]:
    """{name without suffix: path} for a folder or one file. Hidden files and other kinds are passed over."""
    files = [path] if path.is_file() else filter(is_picture, sorted(path.iterdir()))
    found: dict[str, Path] = {}
    for file in files:
        if found.setdefault(stem_of(file), file) != file:
            raise ValueError(f"{found[stem_of(file)]} and {file} have the same name")
    if not found:
        raise ValueError(f"{path} holds no pictures")
    return found


def is_picture(path: Path, also: tuple[str, ...] = ()) -> bool:
    """Whether it is a visible file with the suffix of a picture, or one of `also`."""
    return has_suffix(path, _SUFFIXES + also) and not path.name.startswith(".") and path.is_file()


def paired_pictures(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    """(picture, mask) from two folders. A mask has its picture's name in any case, perhaps with an ending."""
    candidates = pictures_in(masks)
    candidates = {name.casefold(): path for name, path in candidates.items()} | candidates
    pairs, missing = [], []
    for name, image in pictures_in(images).items():
        names = [stem + ending for ending in MASK_ENDINGS for stem in (name, name.casefold())]
        found = [candidates[each] for each in names if each in candidates and candidates[each] != image]
        if found:
            pairs.append((image, found[0]))
        else:
            missing.append(image.name)
    if missing:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise ValueError(f"{masks} has no mask for {', '.join(missing[:5])}{more}")
    return pairs
