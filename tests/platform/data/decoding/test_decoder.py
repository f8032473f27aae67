"""Pixel formats and file formats, from the file to training, `predict` and `export`."""

import json
import shutil

import numpy as np
import pytest
import pyvips
import safetensors.torch
from PIL import Image

from platform.data.decoding.decoder import decode_image, decode_image_version_1
from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.image_files import load_image_suffixes, read_image_size
from platform.data.decoding.intensity import measure_intensity_range
from platform.data.sources.user_files import create_file_source
from platform.models.serialization import load_model
from search_spaces.errors import UserError
from tests.platform.data.test_dataset import reload_dataset
from tests.support.commands import invoke_cli, read_rows, write_digit_directory
from tests.support.trained_models import read_reported_results, train_model

IMAGE_SIZE = 16
GRAY = (
    np.random.default_rng(0)
    .permutation([0, 255, *range(2, 250, 4)])
    .reshape(8, 8)
    .repeat(2, 0)
    .repeat(2, 1)
    .astype(np.uint8)
)
RGB = np.dstack([GRAY, GRAY.T, 255 - GRAY])


def save_samples(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    names = ("grey16", "rgb16") if values.dtype == np.uint16 else ("b-w", "srgb")
    interpretation = names[np.atleast_3d(values).shape[2] >= 3] if values.dtype.kind == "u" else "multiband"
    pyvips.Image.new_from_array(values, interpretation=interpretation).write_to_file(str(path), **options)
    return path


def stretch_levels(levels, low, high, dtype):
    values = low + levels / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def assert_decodes_to(path, expected, intensity_range=None):
    assert np.array_equal(
        decode_image(path, IMAGE_SIZE, 3, intensity_range),
        np.broadcast_to(np.atleast_3d(expected), RGB.shape),
    )


@pytest.mark.parametrize("levels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize(
    ("low", "high", "dtype", "suffix"),
    [
        (0, 1023, np.uint16, "png"),
        (0, 4095, np.uint16, "tif"),
        (0, 255, np.uint16, "png"),
        (29000, 31000, np.uint16, "tif"),
        (-1024, 3071, np.int16, "tif"),
        (-128, 127, np.int8, "tif"),
        (2**31 - 2**20, 2**31 + 2**20, np.uint32, "tif"),
        (0, 1, np.float32, "tif"),
        (-0.001, 0.002, np.float64, "tif"),
    ],
)
def test_decode_scales_by_measured_range(tmp_path, levels, low, high, dtype, suffix):
    bright, dark = (
        save_samples(tmp_path / f"{name}.{suffix}", stretch_levels(values, low, high, dtype))
        for name, values in {"bright": levels, "dark": levels // 4}.items()
    )
    intensity_range = measure_intensity_range([dark, bright])
    assert intensity_range == pytest.approx((low, high))
    assert_decodes_to(bright, levels, intensity_range)
    assert_decodes_to(dark, levels // 4, intensity_range)


@pytest.mark.parametrize(
    ("dtype", "outlier", "size"),
    [
        (np.uint16, 60000, 1),
        (np.uint16, 65535, 2),
        (np.int16, -32768, 2),
        (np.float32, np.nan, 2),
        (np.float32, -3.4e38, 2),
    ],
)
def test_measure_intensity_range_ignores_hot_pixels_and_fill_values(tmp_path, dtype, outlier, size):
    values = stretch_levels(GRAY, 0, 4095, dtype)
    values[:size, :size] = outlier
    path, expected = save_samples(tmp_path / "scan.tif", values), GRAY.copy()
    expected[:size, :size] = 255 * (outlier > 0)
    assert measure_intensity_range([path]) == (0, 4095)
    assert_decodes_to(path, expected, (0, 4095))


def test_decode_reads_signed_fits(tmp_path):
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": IMAGE_SIZE, "NAXIS2": IMAGE_SIZE}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    values = stretch_levels(GRAY[::-1], -2000, 2000, ">i2")
    (path := tmp_path / "sky.fits").write_bytes(header.ljust(2880).encode() + values.tobytes())
    assert_decodes_to(path, GRAY, measure_intensity_range([path]))


@pytest.mark.parametrize(
    ("values", "intensity_range"),
    [
        (stretch_levels(GRAY, 0, 4095, np.uint16), None),
        (stretch_levels(GRAY, 0, 1, np.float32), None),
        (stretch_levels(GRAY, 0, 1, np.float32), (0, 4095)),
        (stretch_levels(GRAY, 0, 65535, np.uint16), (0, 4095)),
    ],
)
def test_decode_refuses_image_on_another_scale(tmp_path, values, intensity_range):
    with pytest.raises(UnreadableImageError, match="but the training images"):
        decode_image(save_samples(tmp_path / "scan.tif", values), IMAGE_SIZE, 3, intensity_range)


@pytest.mark.parametrize(("dtype", "high"), [(np.uint8, 255), (np.uint16, 65535)])
def test_decode_ignores_infrared_band_and_applies_alpha(tmp_path, dtype, high):
    def save_with_band(name, band):
        return save_samples(tmp_path / name, stretch_levels(np.dstack([RGB, band]), 0, high, dtype))

    assert_decodes_to(save_with_band("infrared.tif", GRAY), RGB)
    for name in ("cutout.tif", "cutout.png"):
        assert_decodes_to(save_with_band(name, 255 * (GRAY > 99)), np.where((GRAY > 99)[..., None], RGB, 255))


@pytest.mark.parametrize("values", [GRAY, stretch_levels(RGB, 0, 65535, np.uint16), RGB / 255])
def test_decode_refuses_stack_and_reads_pyramid(tmp_path, values):
    stack = save_samples(tmp_path / "stack.tif", np.concatenate([values] * 3), page_height=IMAGE_SIZE)
    with pytest.raises(UnreadableImageError, match="has 3 pages"):
        decode_image(stack, IMAGE_SIZE, 3)
    large = values.repeat(4, 0).repeat(4, 1)
    pyramid = save_samples(
        tmp_path / "pyramid.tif", large, pyramid=True, tile=True, tile_width=16, tile_height=16
    )
    assert decode_image(pyramid, IMAGE_SIZE, 3, (0, 65535 if values.dtype == np.uint16 else 1)).std() > 40


@pytest.mark.parametrize("suffix", ["avif", "heic", "JFIF", "ppm", "jp2", "tga", "qoi", "pcx"])
def test_create_file_source_reads_other_formats(tmp_path, suffix):
    load_image_suffixes()
    colors = {"blue": (20, 40, 200), "red": (200, 40, 20)}
    for name, color in colors.items():
        (tmp_path / name).mkdir()
        Image.new("RGB", (32, 24), color).save(tmp_path / name / f"image.{suffix}")
    dataset = reload_dataset(tmp_path)
    assert dataset.images[:].mean((1, 2)) == pytest.approx(np.array(list(colors.values())), abs=4)


@pytest.mark.parametrize(("width", "height"), [(12000, 9000), (16320, 12240)], ids=["108 MP", "200 MP"])
def test_decode_reads_large_photograph(tmp_path, width, height):
    (pyvips.Image.black(width, height) + 77).cast("uchar").jpegsave(str(tmp_path / "phone.jpg"))
    assert_decodes_to(tmp_path / "phone.jpg", np.uint8(77))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("image_size", [16_000, 60_000], ids=["Pillow warns", "Pillow raises"])
def test_decode_refuses_image_above_pixel_limit(tmp_path, image_size):
    (tmp_path / "slide.pgm").write_text(
        f"P5 {image_size} {image_size} 255\n"
    )  # the header is enough to refuse it
    with pytest.raises(UserError, match=r"slide\.pgm has more than 250,000,000 pixels"):
        decode_image(tmp_path / "slide.pgm", IMAGE_SIZE, 3, None)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_read_image_size_applies_exif_rotation(tmp_path, suffix):
    load_image_suffixes()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (32, 16)).save(path := tmp_path / f"rotated.{suffix}", exif=exif.tobytes())
    assert read_image_size(path) == (16, 32)


def test_create_file_source_gives_reason_when_no_image_is_readable(tmp_path):
    for name in "ab":
        save_samples(tmp_path / name / "stack.tif", np.concatenate([GRAY] * 2), page_height=IMAGE_SIZE)
    with pytest.raises(UserError, match="has 2 pages"):
        create_file_source(tmp_path)


def test_decode_version_1_keeps_released_pixels(tmp_path):
    values = stretch_levels(RGB, 0, 4095, np.uint16)
    expected_by_path = {
        save_samples(tmp_path / "gray.tif", values[..., 0]): (values[..., :1] / 257).round(),
        save_samples(tmp_path / "rgb.png", values): values >> 8,
        save_samples(tmp_path / "infrared.tif", np.dstack([RGB, 0 * GRAY])): 255,
        save_samples(tmp_path / "stack.tif", np.concatenate([RGB, 0 * RGB]), page_height=IMAGE_SIZE): RGB,
    }
    for path, expected in expected_by_path.items():
        assert (decode_image_version_1(path, IMAGE_SIZE, 3) == expected).all(), path
    assert (decode_image_version_1(values, IMAGE_SIZE, 3) == values >> 8).all()


def convert_to_12_bit(root, pattern="**/*.png", gain=1):
    for path in root.glob(pattern):
        Image.fromarray(stretch_levels(np.asarray(Image.open(path)), 0, 4095 * gain, np.uint16)).save(path)
    return root


def test_intensity_range_excludes_test_images(tmp_path):
    expected = reload_dataset(write_digit_directory(tmp_path)).images[:48]
    convert_to_12_bit(convert_to_12_bit(tmp_path, "train/*/*"), "test/*/*", gain=1.5)
    dataset = reload_dataset(tmp_path)
    assert tuple(dataset.intensity_range) == (0, 4095) and np.array_equal(dataset.images[:48], expected)


def test_predict_and_export_use_stored_intensity_range(tmp_path, capsys):
    data = convert_to_12_bit(write_digit_directory(tmp_path / "data", classes=("-1", "+1")))
    run = train_model(data, tmp_path / "run")

    def predict_labels(model_directory):
        invoke_cli(capsys, "predict", model_directory, data / "test", "--out", tmp_path / "labels.csv")
        return read_rows(tmp_path / "labels.csv")

    accuracy, expected = read_reported_results(run)
    rows = predict_labels(run)
    assert accuracy > 90 and {row["path"].rpartition("/")[2]: row["label"] for row in rows} == expected
    invoke_cli(capsys, "export", run, "--out", tmp_path / "exported.safetensors")
    with safetensors.safe_open(tmp_path / "exported.safetensors", "pt") as file:
        assert json.loads(file.metadata()["intensity_range"]) == [0, 4095]

    # The same weights as a release without these two fields stored them: it divides by 257.
    model_path = shutil.copytree(run, tmp_path / "released") / "model.safetensors"
    with safetensors.safe_open(model_path, "pt") as file:
        metadata = json.loads(file.metadata()["semisweep"])
    del metadata["intensity_range"], metadata["decoder_version"]
    weights = safetensors.torch.load_file(run / "model.safetensors")
    safetensors.torch.save_file(weights, model_path, {"semisweep": json.dumps(metadata)})
    assert load_model(model_path.parent).decoder_version == 1
    released_rows = predict_labels(model_path.parent)
    for path in data.glob("test/*/*"):
        Image.fromarray((np.asarray(Image.open(path)) / 257).round().astype(np.uint8)).save(path)
    assert released_rows == predict_labels(run) != rows
