import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import pyvips
import torch
from PIL import Image, TiffImagePlugin
from sklearn import metrics

from platform.data.decoding.decoder import decode_image
from platform.inference.predictor import Predictor
from platform.models.serialization import load_model
from platform.segmentation import metrics as metrics_module
from platform.segmentation import patch_extraction, patch_sampling, slide_reader, sliding_window
from platform.segmentation.masks import UNLABELED, Mask, parse_legend
from platform.segmentation.slide_reader import Slide
from search_spaces.errors import UserError
from tests.platform.data.decoding.test_decoder import save_samples, stretch_levels
from tests.platform.data.sources.test_user_files import resolve_test_study
from tests.support.commands import invoke_cli, read_rows
from tests.support.trained_models import train_model

HEIGHT, WIDTH, PATCH_SIZE = 203, 301, 16
MASK_VALUES = {"NA": 7, "007": 2, "-ve": 1}  # in neither the model's order nor the values'
CLASS_OPTIONS = [f"--class={name}={value}" for name, value in MASK_VALUES.items()]
CUT_COMMAND = [
    "segment",
    "cut",
    "slides",
    "masks",
    f"--size={PATCH_SIZE}",
    "--labelled=20",
    "--unlabelled=15",
]


def generate_slide(seed):
    """Return a noisy image of three slanted bands, and its full mask."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    band = (x + y // 3 + 40 * seed) // 100 % 3
    colors = np.array([[220, 90, 90], [90, 200, 110], [100, 100, 220]])
    noise = np.random.default_rng(seed).integers(-30, 30, (HEIGHT, WIDTH, 3))
    return (colors[band] + noise).astype(np.uint8), np.array(list(MASK_VALUES.values()), np.uint8)[band]


def write_slides(root):
    """Write four slides, three of them with masks of lines one pixel wide."""
    for directory in ("slides", "masks", "truth"):
        (root / directory).mkdir()
    for seed, name in enumerate(["a", "b", "=c", "d [1]"]):
        image, full_mask = generate_slide(seed)
        pyvips.Image.new_from_array(image).tiffsave(f"{root}/slides/{name}.tif", tile=True)
        Image.fromarray(full_mask).save(root / f"truth/{name}.png")
        if seed < 3:
            Image.fromarray(full_mask * (np.arange(HEIGHT) % 50 == 3)[:, None]).save(
                root / f"masks/{name}_mask.png"
            )


@pytest.fixture(autouse=True)
def slide_working_directory(tmp_path, monkeypatch):
    """Write the slides, and reduce BLOCK_SIZE so that each has several blocks."""
    monkeypatch.chdir(tmp_path)
    write_slides(tmp_path)
    for module in (patch_sampling, sliding_window, metrics_module):
        monkeypatch.setattr(module, "BLOCK_SIZE", 70)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("segment")
    write_slides(root)
    patch_config = patch_extraction.PatchConfig(
        MASK_VALUES, PATCH_SIZE, max_labeled=30, max_unlabeled=15, regions_per_axis=1, seed=0
    )
    patch_extraction.extract_patches(
        root / "slides", root / "masks", root / "patches", patch_config, {"val": ["b"], "test": ["=c"]}
    )
    return train_model(root / "patches/patches.csv", root / "run", steps=60)


def parse_center(row):
    x, y = Path(row["path"]).stem.split("_")
    return int(y[1:]), int(x[1:])


def extract_window(image, y, x, size=PATCH_SIZE):
    padded = np.pad(image, [(size, size), (size, size), (0, 0)], "symmetric")
    return padded[y + size - size // 2 :, x + size - size // 2 :][:size, :size]


def test_cut_writes_slide_pixels_and_center_class(capsys):
    output = invoke_cli(capsys, *CUT_COMMAND, *CLASS_OPTIONS, "--test", "b.tif")
    rows = read_rows("patches/patches.csv")
    generated = dict(zip(["a", "b", "'=c", "d [1]"], map(generate_slide, range(4)), strict=True))
    for row in rows:
        (image, full_mask), (y, x) = generated[row["group"]], parse_center(row)
        assert np.array_equal(Image.open(Path("patches", row["path"])), extract_window(image, y, x))
        assert not row["label"] or (
            y % 50 == 3 and full_mask[y, x] == MASK_VALUES[row["label"].removeprefix("'")]
        )
    labeled_counts = {(group, label): 20 for group in ("a", "b", "'=c") for label in ("NA", "007", "'-ve")}
    unlabeled_counts = {(group, ""): 15 for group in ("a", "'=c", "d [1]")}
    assert Counter((row["group"], row["label"]) for row in rows) == labeled_counts | unlabeled_counts
    assert all(row["split"] == ("test" if row["group"] == "b" else "train") for row in rows)
    assert "count as unlabeled: 0." in output


def test_cut_samples_each_slide_independently(capsys):
    def extract_patch_paths(out, *options):
        invoke_cli(capsys, *CUT_COMMAND, *CLASS_OPTIONS, "--out", out, *options)
        return {row["path"] for row in read_rows(f"{out}/patches.csv") if row["group"] == "b"}

    first = extract_patch_paths("first")
    for name in ("slides/a.tif", "masks/a_mask.png"):
        Path(name).unlink()
    assert extract_patch_paths("second") == first != extract_patch_paths("third", "--seed=1")


def test_cut_writes_to_empty_working_directory(capsys, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    invoke_cli(capsys, "segment", "cut", "../slides/a.tif", "../masks/a_mask.png", "--out=.", *CLASS_OPTIONS)
    assert {path.name for path in Path().iterdir()} == {"images", "patches.csv", "patches.yaml"}


def test_sample_centers_is_uniform():
    slide, rng = Slide(Path("slides/a.tif")), np.random.default_rng(0)
    region_grid = patch_sampling.RegionGrid(slide, 1, 100)
    draws = (
        patch_sampling.sample_centers(patch_sampling.iter_grid_centers(slide, 100), 2, region_grid, rng)[
            UNLABELED
        ]
        for _ in range(600)
    )
    counts = Counter(center for generated in draws for center in generated)
    assert counts == pytest.approx({(y, x): 200 for y in (50, 150) for x in (50, 150, 250)}, abs=40)


def test_cut_finds_single_labeled_pixels(capsys):
    dots = np.zeros((HEIGHT, WIDTH), np.uint8)
    dots[0, 0], dots[0, 1], dots[-1, -1] = 1, 2, 7
    Image.fromarray(dots).save("dots.png")
    output = invoke_cli(
        capsys, "segment", "cut", "slides/a.tif", "dots.png", "--unlabelled=0", *CLASS_OPTIONS
    )
    actual = {parse_center(row): row["label"] for row in read_rows("patches/patches.csv")}
    assert actual == {(0, 0): "'-ve", (0, 1): "007", (HEIGHT - 1, WIDTH - 1): "NA"}
    assert "--regions" in output


def test_cut_keeps_regions_disjoint(capsys):
    invoke_cli(
        capsys,
        "segment",
        "cut",
        "slides/a.tif",
        "truth/a.png",
        f"--size={PATCH_SIZE}",
        "--regions=3",
        *CLASS_OPTIONS,
    )
    covered = {}
    for row in read_rows("patches/patches.csv"):
        y, x = parse_center(row)
        area = covered.setdefault(row["group"], np.zeros((HEIGHT, WIDTH), bool))
        area[
            max(0, y - PATCH_SIZE // 2) : y + PATCH_SIZE // 2,
            max(0, x - PATCH_SIZE // 2) : x + PATCH_SIZE // 2,
        ] = True
    assert len(covered) == 9 and sum(covered.values()).max() == 1


def test_mask_reads_every_encoding():
    class_indices = np.kron(np.random.default_rng(0).integers(3, size=(10, 15)), np.ones((4, 4), int)).astype(
        np.uint8
    )
    Image.new("RGB", (60, 40)).save("slide.png")
    colors = np.array([[255, 0, 0], [9, 9, 9], [0, 0, 0]], np.uint8)
    palette = Image.fromarray(class_indices)
    palette.putpalette(colors.tobytes())
    rgba_colors = np.array([[255, 0, 0, 255], [0, 0, 0, 255], [0, 0, 0, 0]], np.uint8)
    mask_variants = {
        "grey.png": (Image.fromarray(class_indices), "0", "1"),
        "small.png": (Image.fromarray(class_indices[::4, ::4]), "0", "1"),
        "deep.tif": (Image.fromarray(class_indices.astype(np.uint16) * 300), "0", "300"),
        "colour.tif": (Image.fromarray(colors[class_indices]), "#FF0000", "9"),
        "palette.png": (palette, "red", "#090909"),
        "layer.png": (Image.fromarray(rgba_colors[class_indices]), "#f00", "black"),
    }
    for name, (image, first, second) in mask_variants.items():
        image.save(name)
        mask = Mask(Path(name), Slide(Path("slide.png")), parse_legend([f"a={first}", f"b = {second}"]))
        assert np.array_equal(
            mask.read_class_indices(range(40), range(60)),
            np.where(class_indices < 2, class_indices, UNLABELED),
        ), name


def test_slide_reads_every_encoding():
    image = generate_slide(0)[0]
    gray, exif = image[..., :1].repeat(3, -1), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(image).save("strips.TIF", compression="tiff_lzw")
    Image.fromarray(np.rot90(image)).save("turned.png", exif=exif)
    Image.fromarray(image[..., 0]).save("grey.png")
    Image.fromarray(image[..., 0].astype(np.uint16) * 257).save("deep.tif")
    Image.fromarray(np.dstack([image, 0 * image[..., 0]])).save("infrared.png")
    Image.fromarray(image).save("bitmap.bmp")
    expected_images = {
        "strips.TIF": image,
        "turned.png": image,
        "grey.png": gray,
        "deep.tif": gray,
        "infrared.png": image,
        "bitmap.bmp": image,
    }
    for name, expected in expected_images.items():
        patch = decode_image(Slide(Path(name)).read_patch(190, 3, 51), 51, 3)
        assert np.array_equal(patch, extract_window(expected, 190, 3, 51)), name


def test_slide_rejects_missing_tile():
    content = bytearray(Path("slides/a.tif").read_bytes())
    with Image.open("slides/a.tif") as image:
        offsets = np.array(image.tag_v2[TiffImagePlugin.TILEOFFSETS], "<u4")
    start = content.rindex(offsets.tobytes())
    content[start : start + 4] = (2**30).to_bytes(4, "little")
    Path("lost.tif").write_bytes(content)
    with pytest.raises(UserError, match="cannot be read"):
        Slide(Path("lost.tif")).read_patch(8, 8, PATCH_SIZE)


def test_slide_rejects_too_many_pixels(monkeypatch):
    monkeypatch.setattr(slide_reader, "MAX_PIXELS", HEIGHT * WIDTH - 1)
    with pytest.raises(UserError, match="more than 61,102 pixels"):
        Slide(Path("slides/a.tif"))


@pytest.mark.parametrize("stride", [7, 16])
def test_apply_assigns_window_class_to_each_cell(run_directory, stride, capsys):
    invoke_cli(capsys, "segment", "apply", run_directory, "slides/a.tif", f"--stride={stride}")
    mask, image, model = (
        np.array(Image.open("segmented/a_mask.tif")),
        generate_slide(0)[0],
        load_model(run_directory),
    )
    ys, xs = (np.arange(0, length, stride) + stride // 2 for length in (HEIGHT, WIDTH))
    padded = np.pad(
        image, [(PATCH_SIZE // 2, 2 * PATCH_SIZE), (PATCH_SIZE // 2, 2 * PATCH_SIZE), (0, 0)], "symmetric"
    )
    windows = torch.tensor(np.array([padded[y : y + PATCH_SIZE, x : x + PATCH_SIZE] for y in ys for x in xs]))
    class_indices = model.network(windows.permute(0, 3, 1, 2) / 255).argmax(1).view(len(ys), len(xs))
    cells = np.array([MASK_VALUES[name] for name in model.class_names])[class_indices]
    assert np.array_equal(mask, cells.repeat(stride, 0).repeat(stride, 1)[:HEIGHT, :WIDTH])
    areas = {int(row["value"]): int(row["pixels"]) for row in read_rows("segmented/areas.csv")}
    assert areas == Counter(mask.ravel().tolist())


def test_apply_scores_match_scikit_learn(run_directory, capsys):
    shutil.copy("truth/d [1].png", "masks")
    Path("masks/a_mask.png").unlink()
    output = invoke_cli(capsys, "segment", "apply", run_directory, "slides", "--truth=masks", "--stride=8")
    assert "a has no mask" in output and "Scores leave out b, d [1]," in output
    pairs = {}
    for name, truth in {"b": "b_mask", "=c": "=c_mask", "d [1]": "d [1]"}.items():
        true, actual = (np.array(Image.open(p)) for p in (f"masks/{truth}.png", f"segmented/{name}_mask.tif"))
        pairs[name] = np.stack([true[true > 0], actual[true > 0]])
    pairs["(all)"] = np.hstack(list(pairs.values()))
    pairs["(held out)"] = pairs["=c"]

    by_class, by_slide = read_rows("segmented/class_scores.csv"), read_rows("segmented/scores.csv")
    assert (len(by_class), len(by_slide)) == (15, 5)
    for row in by_class:
        true, actual = pairs[row["image"].removeprefix("'")] == MASK_VALUES[row["class"].removeprefix("'")]
        expected = metrics.jaccard_score(true, actual), metrics.f1_score(true, actual)
        assert [float(row["iou"]), float(row["dice"])] == pytest.approx(100 * np.array(expected), abs=1e-3)
    for row in by_slide:
        pair = pairs[row.pop("image").removeprefix("'")]
        expected = {
            "mean_iou": metrics.jaccard_score(*pair, average="macro"),
            "mean_dice": metrics.f1_score(*pair, average="macro"),
            "weighted_iou": metrics.jaccard_score(*pair, average="weighted"),
            "pixel_accuracy": metrics.accuracy_score(*pair),
        }
        assert {key: float(value) / 100 for key, value in row.items()} == pytest.approx(expected, abs=1e-5)
        assert 0.8 < expected["mean_iou"] < 1


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 4095, np.uint16), (-1, 1, np.float32)])
def test_segment_scales_slides_by_stored_intensity_range(run_directory, low, high, dtype, capsys):
    for seed, name in enumerate(["a", "b", "=c", "d [1]"]):
        path = save_samples(Path("converted.tif"), stretch_levels(generate_slide(seed)[0], low, high, dtype))
        path.replace(f"slides/{name}.tif")
    invoke_cli(capsys, *CUT_COMMAND, *CLASS_OPTIONS, "--val=b", "--test==c")
    trained = train_model("patches/patches.csv", Path("trained"))
    stored_low, stored_high = load_model(trained).intensity_range
    assert low <= stored_low and stored_high <= high and stored_high - stored_low > 0.7 * (high - low)
    invoke_cli(capsys, "segment", "apply", trained, "slides/=c.tif", "--truth=truth/=c.png", "--stride=8")
    assert float(read_rows("segmented/scores.csv")[0]["mean_iou"]) > 80
    assert np.array(Image.open("segmented/=c_overlay.jpg"))[:HEIGHT].mean() > 100
    assert "are 8-bit" in invoke_cli(
        capsys, "segment", "apply", run_directory, "slides/a.tif", "--out=other", code=2
    )


def test_slide_rejects_multipage_tiff():
    with pytest.raises(UserError, match="has 2 pages"):
        Slide(save_samples(Path("stack.tif"), np.concatenate([generate_slide(0)[0]] * 2), page_height=HEIGHT))


@pytest.mark.parametrize("size", [PATCH_SIZE, 100])
def test_center_labeled_patches_are_not_cropped(size, capsys):
    invoke_cli(capsys, *CUT_COMMAND, *CLASS_OPTIONS, f"--size={size}")
    for assignments in ([], ["frozen=true", "backbone=resnet18"], ["recipe=quick_finetune"]):
        assert resolve_test_study("patches/patches.csv", *assignments).settings["crop"] == "none"
    Path("patches/patches.yaml").unlink()
    assert resolve_test_study("patches/patches.csv").settings["crop"] == (
        "shift" if size == PATCH_SIZE else "resized"
    )


def test_compute_summary_metrics_ignores_absent_class():
    assert (
        metrics_module.compute_summary_metrics(np.array([[3, 1, 0], [0, 4, 0], [0, 0, 0]]))["mean_iou"]
        == (75 + 80) / 2
    )


def test_apply_writes_color_mask_and_matching_overlay(run_directory, capsys):
    invoke_cli(
        capsys,
        "segment",
        "apply",
        run_directory,
        "slides/a.tif",
        "--class=NA=#ff8000",
        "--class=007=9",
        "--class=-ve=blue",
    )
    mask, overlay = (np.array(Image.open(f"segmented/a_{name}"), int) for name in ("mask.tif", "overlay.jpg"))
    assert mask[20, [50, 150, 250]].tolist() == [[255, 128, 0], [9, 9, 9], [0, 0, 255]]
    tints = (overlay[:HEIGHT] - 0.6 * generate_slide(0)[0]) / 0.4
    for x, line in {250: 0, 150: 1, 50: 2}.items():
        swatch = overlay[HEIGHT + 16 + 24 * line, 16]
        assert tints[:40, x - 20 : x + 20].mean((0, 1)) == pytest.approx(swatch, abs=12)


def test_apply_reports_and_skips_corrupt_slide(run_directory, capsys):
    Image.fromarray(generate_slide(0)[0]).save("slides/broken.png")
    os.truncate("slides/broken.png", 5000)
    assert "broken.png cannot be read" in invoke_cli(
        capsys, "segment", "apply", run_directory, "slides", "--stride=16", code=1
    )
    assert len(list(Path("segmented").glob("*_mask.tif"))) == 4
    invoke_cli(capsys, "segment", "apply", run_directory, "slides/broken.png", "--out=none", code=2)
    assert not Path("none").exists()


def test_classify_windows_reads_one_block_at_a_time(run_directory, monkeypatch):
    areas, read = [], slide_reader.read_region
    monkeypatch.setattr(slide_reader, "read_region", lambda *box: areas.append(max(box[-2:])) or read(*box))
    monkeypatch.setattr(sliding_window, "_MAX_BATCH_PIXELS", 2 * PATCH_SIZE**2)
    read_counts = []
    predictor = Predictor(load_model(run_directory))
    sliding_window.classify_windows(
        Slide(Path("slides/a.tif")), predictor, PATCH_SIZE, 10, lambda _: read_counts.append(len(areas))
    )
    assert max(areas) <= 70 + PATCH_SIZE and read_counts[0] == 1 < read_counts[-1]


def assert_rejected(capsys, arguments, expected):
    before = set(Path().rglob("*"))
    assert expected in invoke_cli(capsys, *arguments, code=2)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--class=a=1"], "at least two classes"),
        (["--class=a=1", "--class=b"], "NAME=VALUE"),
        (["--class=a=1", "--class=b=1.5"], "NAME=VALUE"),
        (["--class=a=1", "--class=b=#010101"], "repeats a name or a value"),
        (
            ["--class=a=1", "--class=b=3"],
            "b=3. Check its value. The masks' other values count as unlabeled: 0, 2, 7",
        ),
        ([*CLASS_OPTIONS, "--test=d [1]"], "no image with a mask called 'd [1]'"),
        ([*CLASS_OPTIONS, "--test=a", "--val=a"], "both --val and --test"),
        ([*CLASS_OPTIONS, "--test=a", "--test=b", "--val==c"], "Leave one for training"),
        ([*CLASS_OPTIONS, "--out=truth"], "Choose another --out"),
    ],
)
def test_cut_rejects_invalid_options(options, expected, capsys):
    assert_rejected(capsys, [*CUT_COMMAND, *options], expected)


@pytest.mark.parametrize(
    ("name", "mode", "shape", "expected"),
    [
        ("masks/e.png", "L", (WIDTH, HEIGHT), "is the mask of no image"),
        ("masks/a.png", "L", (WIDTH, HEIGHT), "both masks of a"),
        ("masks/d [1].png", "L", (HEIGHT, HEIGHT), "is 203 × 203, but"),
        ("masks/d [1].jpg", "L", (WIDTH, HEIGHT), "is a JPEG"),
        ("slides/a.png", "L", (WIDTH, HEIGHT), "have the same name"),
        ("masks/d [1].tif", "F", (WIDTH, HEIGHT), "has values of float"),
    ],
)
def test_cut_rejects_mismatched_file(name, mode, shape, expected, capsys):
    Image.new(mode, shape).save(name)
    assert_rejected(capsys, [*CUT_COMMAND, *CLASS_OPTIONS], expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--stride=17"], "would skip pixels"),
        (["--class=NA=1"], "each of the model's classes"),
        (["--truth=slides"], "separate directories"),
        (["--out=masks"], "Choose another --out"),
    ],
)
def test_apply_rejects_invalid_options(run_directory, options, expected, capsys):
    assert_rejected(capsys, ["segment", "apply", run_directory, "slides", *options], expected)


def test_apply_requires_size_without_patch_config(run_directory, capsys):
    shutil.copytree(run_directory, "moved")
    config = Path("moved/config.yaml")
    config.write_text(config.read_text().replace("/patches/", "/gone/"))
    command = ["segment", "apply", "moved", "slides/a.tif"]
    assert_rejected(capsys, command, "Give --size")
    assert_rejected(
        capsys,
        [*command, f"--size={PATCH_SIZE}", "--truth=truth"],
        "--truth requires each class's mask value",
    )
    invoke_cli(capsys, *command, f"--size={PATCH_SIZE}")
    assert np.array(Image.open("segmented/a_mask.tif"))[20, [50, 150, 250]].tolist() == [3, 2, 1]
