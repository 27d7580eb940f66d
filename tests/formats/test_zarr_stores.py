"""Reading Zarr stores as people write them, and writing stores without ever losing one."""

import sys

import numpy as np
import pytest
import zarr
from ome_stores import ORIGIN, SCALES, contents, write_ome

import dualmrf as dm
from dualmrf.formats import images
from dualmrf.formats.alignment import aligned
from dualmrf.formats.picture import Picture, Voxel
from dualmrf.formats.store_drafts import workplace_for

VOLUME = np.random.default_rng(0).integers(0, 5000, (2, 5, 9, 12), np.uint16)  # c, z, y, x
LABELS = VOLUME[0] % 3


@pytest.fixture
def store(tmp_path):
    return tmp_path / "a.ome.zarr"


@pytest.mark.parametrize(
    ("axes", "values", "options"),
    [
        ("czyx", VOLUME, {}),
        ("tczyx", VOLUME[None].astype(">u2"), {"levels": 2}),
        ("czyx", VOLUME, {"version": "0.5", "chunks": (1, 2, 4, 4), "shards": (2, 4, 8, 8)}),
        ("cxyz", VOLUME.transpose(0, 3, 2, 1), {"version": "0.5"}),
    ],
)
def test_an_ome_image_reads_alike_however_it_is_laid_out(store, axes, values, options):
    write_ome(store, values, axes, **options)
    picture = images.read_picture(store)
    assert picture.has_channels and picture.voxel == Voxel((2, 0.5, 0.5), "um")
    assert picture.values.dtype.isnative and np.array_equal(picture.values, np.moveaxis(VOLUME, 0, -1))


def test_lone_slices_and_channels_are_dropped_and_a_level_keeps_its_own_scale(store):
    write_ome(store, VOLUME[None, :1, :1], "tczyx", levels=2)
    picture = images.read_picture(store / "s1")
    assert not picture.has_channels and picture.voxel == Voxel((1, 1), "um")
    assert np.array_equal(picture.values, VOLUME[0, 0, ::2, ::2])


def test_shared_transformations_follow_a_level_s_own_and_units_may_differ(store):
    group = write_ome(store, VOLUME[0], unit="nanometer")
    (multiscale,) = group.attrs["multiscales"]
    multiscale["axes"][0] |= {"unit": "micrometer", "type": "Space"}
    multiscale["coordinateTransformations"] = [{"type": "scale", "scale": [3, 8, 8]}]
    group.attrs["multiscales"] = [multiscale]
    picture = images.read_picture(store)
    assert picture.voxel == Voxel((6000, 4, 4), "nm") and picture.frame.levels[0].translation == (
        30,
        800,
        -24,
    )


@pytest.mark.parametrize("older", [{"version": "0.2"}, {"version": "0.3", "axes": list("tczyx")}])
def test_older_versions_have_no_voxel(store, older):
    write_ome(store, VOLUME[None], "tczyx").attrs["multiscales"] = [{"datasets": [{"path": "s0"}], **older}]
    picture = images.read_picture(store)
    assert picture.values.shape == (5, 9, 12, 2) and picture.voxel is None


def test_a_group_is_read_if_it_holds_one_image(store):
    zarr.create_group(store, zarr_format=2).create_group("OME")
    with pytest.raises(dm.FormatError, match="holds no array"):
        images.read_picture(store)
    write_ome(store / "0", VOLUME[0])
    assert np.array_equal(images.read_picture(store).values, VOLUME[0])
    zarr.create_array(store / "1", data=VOLUME[1], zarr_format=2)
    with pytest.raises(dm.FormatError, match=r"several images; name one of .*0, .*1$"):
        images.read_picture(store)
    assert np.array_equal(images.read_picture(store / "1").values, VOLUME[1])


def mosaic(path, zarr_format, values, north=5e6, step=-10.0, **attributes):
    """(band, y, x), as xarray writes it."""
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)

    def add(name, data, names, **more):
        naming = {"dimension_names": names} if zarr_format == 3 else {}
        more |= {"_ARRAY_DIMENSIONS": names} if zarr_format == 2 else {}
        group.create_array(name, shape=data.shape, dtype=data.dtype, attributes=more, **naming)[...] = data

    add("y", north + step * np.arange(values.shape[1]), ["y"], units="metre")
    add("x", 10.0 * np.arange(values.shape[2]), ["x"], units="metre")
    add("crs", np.array(0), [], crs_wkt="EPSG:32633")
    add("bands", values, ["band", "y", "x"], grid_mapping="crs", **attributes)
    return images.read_picture(path)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_mosaic_is_unpacked_and_its_labels_keep_its_coordinates(tmp_path, zarr_format):
    picture = mosaic(tmp_path / "a.zarr", zarr_format, VOLUME[0], scale_factor=1e-4)
    assert picture.voxel == Voxel((10, 10), "m")
    assert np.allclose(picture.values, 1e-4 * np.moveaxis(VOLUME[0], 0, -1))
    for _ in range(2):
        images.write_mask(LABELS[0], tmp_path / "b.zarr", False, picture)
    written = zarr.open(tmp_path / "b.zarr", mode="r")
    assert np.array_equal(written["labels"], LABELS[0]) and written["y"][1] == 5e6 - 10
    assert written[written["labels"].attrs["grid_mapping"]].attrs["crs_wkt"] == "EPSG:32633"
    flipped = mosaic(tmp_path / "c.zarr", zarr_format, VOLUME[0], north=5e6 - 80, step=10.0)
    with pytest.raises(dm.FormatError, match="but the image covers"):
        aligned(flipped, picture, "c.zarr", is_scores=True, may_be_coarse=True)


def test_a_hint_must_cover_the_image_s_field(tmp_path, capsys):
    def align(level="s0", values=VOLUME[1], **options):
        write_ome(tmp_path / "b.zarr", values, levels=2, **options)
        hint = images.read_picture(tmp_path / "b.zarr" / level)
        return aligned(hint, image, "b.zarr", is_scores=True, may_be_coarse=True).shape

    write_ome(tmp_path / "a.zarr", VOLUME[0])
    image = images.read_picture(tmp_path / "a.zarr")
    in_nm = [{name: 1000 * length for name, length in each.items()} for each in (ORIGIN, SCALES)]
    assert align("s1") == (5, 5, 6)
    assert align(unit="nanometer", origin=in_nm[0], scales=in_nm[1]) == (5, 9, 12)
    assert align(origin={}) == (5, 9, 12) and "no translation" in capsys.readouterr().err
    for wrong in {"origin": ORIGIN | {"x": -2.5}}, {"values": VOLUME[1, :, :4, :6]}, {"unit": "nanometer"}:
        with pytest.raises(dm.FormatError, match="but the image covers"):
            align(**wrong)


def test_bad_stores_are_named_with_their_fault(store):
    def refuses(words, error=dm.FormatError):
        with pytest.raises(error, match=words) as caught:
            images.read_picture(store)
        assert str(store) in str(caught.value)

    store.mkdir()
    refuses("no Zarr array or group")
    write_ome(store, VOLUME, "tzyx")
    refuses("2 time points")
    write_ome(store, VOLUME[0], scales=SCALES | {"z": 0})
    refuses("no size")
    write_ome(store, VOLUME[0], origin={"z": None})
    refuses("translation must be 3 numbers")
    write_ome(store, VOLUME[0].astype(complex))
    refuses("real numbers")
    group = write_ome(store, VOLUME[0])
    (store / "s0" / "0.0.0").write_bytes(b"cut short")
    refuses("cannot be read")
    group.attrs["multiscales"] = [{"datasets": [{"path": "s0"}]}]
    refuses("names the axes t, c, z, y, x")
    (store / ".zattrs").write_text("{")
    refuses("cannot be read")
    zarr.create_array(store, shape=(10**5,) * 3, chunks=(10**4,) * 3, dtype="u1", overwrite=True)
    refuses("memory", dm.TooLargeError)


def test_a_missing_library_gives_the_command_that_installs_it(store, monkeypatch):
    write_ome(store, VOLUME[0])
    monkeypatch.setitem(sys.modules, "zarr.api.synchronous", None)
    for use in images.read_picture, images.check_scores_path:
        with pytest.raises(dm.FormatError, match=r"pip install 'dualmrf\[zarr\]'"):
            use(store)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_labels_get_the_image_s_version_axes_and_levels(tmp_path, store, version):
    given = write_ome(store, VOLUME.transpose(0, 3, 2, 1)[None], "tcxyz", version, levels=3)
    images.write_mask(LABELS, tmp_path / "b.zarr", False, images.read_picture(store))
    written = zarr.open(tmp_path / "b.zarr", mode="r")
    ours, theirs = (group.attrs.get("ome", group.attrs) for group in (written, given))
    assert ours.get("version", ours["multiscales"][0].get("version")) == version
    assert [each["label-value"] for each in ours["image-label"]["colors"]] == [0, 1, 2]
    ours, theirs = ours["multiscales"][0], theirs["multiscales"][0]
    assert ours["axes"] == theirs["axes"] and np.array_equal(written["0"], LABELS.T[None, None])
    for own, other in zip(ours["datasets"], theirs["datasets"], strict=True):
        assert own["coordinateTransformations"] == other["coordinateTransformations"]
        level = written[own["path"]]
        assert level.shape == (1, 1, *given[other["path"]].shape[2:]) and level.dtype == np.uint8
        assert version == "0.4" or level.metadata.dimension_names == tuple("tcxyz")
    assert np.array_equal(written["1"][0, 0], LABELS.T[1::2, ::2])


def test_a_plain_picture_gets_a_pyramid_only_under_the_ome_suffix(tmp_path, store):
    labels = np.random.default_rng(0).integers(0, 2, (4, 8, 600))
    like = Picture(labels, False, Voxel((2.0, 1.0, 1.0), "um"))
    for path in store, tmp_path / "b.zarr":
        images.write_mask(labels, path, True, like)
    assert np.array_equal(zarr.open_array(tmp_path / "b.zarr"), labels)
    picture = images.read_picture(store)
    assert picture.voxel == like.voxel and np.array_equal(picture.values, labels)
    assert picture.frame.levels[1:] == (
        ((4, 4, 300), (2, 2, 2), (0, 0.5, 0.5)),
        ((2, 2, 150), (4, 4, 4), (1, 1.5, 1.5)),
    )
    assert np.array_equal(images.read_picture(store / "1").values, labels[:, 1::2, 1::2])


@pytest.mark.parametrize("name", ["b.zarr", "b.ome.zarr"])
def test_only_our_own_untouched_store_is_replaced(tmp_path, name):
    def is_kept(words):
        before = contents(tmp_path)
        with pytest.raises(FileExistsError, match=words):
            images.write_mask(LABELS, path, False)
        return contents(tmp_path) == before

    path = tmp_path / name
    path.mkdir()
    for labels in LABELS, 2 - LABELS:
        images.write_mask(labels, path, False)
    assert np.array_equal(images.read_picture(path).values, 2 - LABELS) and list(tmp_path.iterdir()) == [path]
    with workplace_for(path):
        assert is_kept("another run")
    (tmp_path / f"{name}.partial" / "draft").mkdir(parents=True)
    assert is_kept("needs the folder")
    (path / "notes.txt").write_text("mine")
    assert is_kept(r"would delete notes\.txt")
    write_ome(path, VOLUME[0])
    assert is_kept("did not make that folder")


def test_a_run_that_died_between_its_two_renames_has_lost_nothing(store):
    images.write_mask(LABELS, store, False)
    before, partial = contents(store), store.with_name(f"{store.name}.partial")
    (partial / "draft").mkdir(parents=True)
    (partial / "dualmrf.lock").touch()
    store.rename(partial / "old")
    with pytest.raises(KeyboardInterrupt), workplace_for(store):
        raise KeyboardInterrupt
    assert contents(store) == before and not partial.exists()
