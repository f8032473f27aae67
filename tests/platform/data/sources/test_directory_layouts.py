"""A directory of images is read one way, or refused with its readings."""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from platform.data.listing import NO_LABEL
from platform.data.sources.directory.layouts import list_directory
from platform.data.sources.registry import find_configured_source
from platform.data.sources.user_files import create_file_source
from search_spaces.errors import UserError
from tests.platform.data.sources.test_user_files import prepare_run
from tests.support.commands import invoke_cli, write_digit_directory


def expand_braces(pattern):
    if not (match := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    expanded = (pattern.replace(match[0], option, 1) for option in match[1].split(","))
    return [path for item in expanded for path in expand_braces(item)]


def create_layout(root, patterns, image_count=1):
    """Put empty image files in each directory that the space-separated brace patterns name."""
    for directory in (root / path for pattern in patterns.split() for path in expand_braces(pattern)):
        directory.mkdir(parents=True, exist_ok=True)
        for index in range(image_count):
            (directory / f"{index}.png").touch()
    return root


def describe_rows(listing):
    """Return each image's `split:class`."""
    is_validation = listing.is_validation or [False] * len(listing.images)
    return [
        "unlabeled"
        if label == NO_LABEL
        else f"{'test' if is_test else 'val' if is_val else 'train'}:{listing.class_names[label]}"
        for label, is_test, is_val in zip(listing.labels, listing.is_test, is_validation, strict=True)
    ]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("{training_set,test_set}/{a,b}", "{train,test}:{a,b}"),
        ("{TrainImages,val2017,hold-out}/{a,b}", "{train,val,test}:{a,b}"),
        ("{trainset,testset}/{a,b} single_prediction", "{train,test}:{a,b}"),
        ("seg_train/seg_train/{a,b} seg_test/seg_test/{a,b} seg_pred/seg_pred", "{train,test}:{a,b}"),
        ("archive/archive/{train,test}/images/{a,b}", "{train,test}:{a,b}"),
        ("photos/{a,b}", "train:{a,b}"),
        ("{a,b} test/{a,b}", "{train,test}:{a,b}"),
        ("train/{a,b} test/a/p1", "train:{a,b} test:a"),
        ("{train,test,test_old}/{a,b} test_images", "{train,test}:{a,b}"),
        ("{a,b,unlabeled_images}", "train:{a,b} unlabeled"),
        ("{a,b,no_label,Unlabelled-2}", "train:{a,b} unlabeled unlabeled"),
        ("train/{a,b} train_unlabeled/x", "train:{a,b} unlabeled"),
        ("labeled/{a,b} unlabeled", "train:{a,b} unlabeled"),
        ("{valid,invalid}", "train:{invalid,valid}"),
        ("{valid,not_valid,expired}", "train:{valid,not_valid,expired}"),
        ("{train,valid}/{valid,invalid}", "{train,val}:{valid,invalid}"),
        ("{control,test}", "train:{control,test}"),
        ("{train,bullet_train,test_tube}", "train:{train,bullet_train,test_tube}"),
        ("{-1,+1}", "train:{-1,+1}"),
        ("{train,test}/{a,b,unknown}", "{train,test}:{a,b,unknown}"),
        ("{a,b}/{2023-05,2024-05}", "train:{a,a,b,b}"),
        ("train/{a,b}/{batch1,batch2}", "train:{a,a,b,b}"),
    ],
)
def test_list_directory_reads_unambiguous_layout(tmp_path, layout, expected):
    rows = describe_rows(list_directory(create_layout(tmp_path, layout)))
    assert Counter(rows) == Counter(row for pattern in expected.split() for row in expand_braces(pattern))


@pytest.mark.parametrize(
    ("layout", "message", "classes_at_level_1"),
    [
        ("{a,b}/{batch1,batch2}", "If a, b are the classes, set class_level=1", "a b"),
        ("{a,b}/{indoor,outdoor} unlabeled", "indoor, outdoor the classes, set class_level=2", "a b"),
        ("{valid,invalid}/{day1,day2}", "which level", "invalid valid"),
        ("{a,b,test}", "test can be a class, or held-out images", "a b test"),
        ("{a,b}_{train,test}", "a_test can be a class", "a_test a_train b_test b_train"),
        ("train/{x,y} bus/z", "train can be the training set", "bus train"),
        ("seg_train/{a,b} seg_pred", "seg_train can be the training set", "seg_pred seg_train"),
        ("{a,b,unsorted}", "unsorted can be a class, or images without a label", "a b unsorted"),
        ("train/{0,1,-1}", "-1 can be a class", "-1 0 1"),
        ("{train,test}/{a,b}/{p1,p2,p3}", "p1, p2, p3 are in both", "a b"),
    ],
)
def test_list_directory_refuses_ambiguous_layout_until_class_level_is_set(
    tmp_path, layout, message, classes_at_level_1
):
    with pytest.raises(UserError, match=message):
        list_directory(create_layout(tmp_path, layout))
    assert list_directory(tmp_path, class_level=1).class_names == classes_at_level_1.split()


@pytest.mark.parametrize("class_level", [None, 1, 2])
@pytest.mark.parametrize(
    "layout", ["{a,b}/{train,test}", "{p,q}/{training_set,val2017}/{a,b}", "{a,b} {a,b}/test"]
)
def test_list_directory_refuses_splits_below_classes(tmp_path, layout, class_level):
    with pytest.raises(UserError, match=r"looks like a split|need DOMAIN/CLASS"):
        list_directory(create_layout(tmp_path, layout), class_level)


@pytest.mark.parametrize("layout", ["{a,caf\udce9}", "{train,test}/{a,caf\udce9}"])
def test_train_refuses_latin_1_class_name_before_training(tmp_path, capsys, layout):
    arguments = "--data", create_layout(tmp_path / "data", layout), "--out", tmp_path / "run"
    assert "caf\\xe9 is not UTF-8" in invoke_cli(capsys, "train", *arguments, code=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("assignment", [{"class_level": "2"}, {"domain": 0}, {"unlabelled_domain": "q"}])
def test_domain_settings_select_domain_layout(tmp_path, assignment):
    for path in create_layout(tmp_path, "{p,q}/{a,b,unlabeled}", image_count=2).rglob("*.png"):
        Image.new("L", (8, 8)).save(path)
    listing = find_configured_source({"data": str(tmp_path)} | assignment).read_listing()
    per_domain = {"train:a": 1, "train:b": 1, "test:a": 1, "test:b": 1, "unlabeled": 2}
    expected = {(domain, row): count for domain in "pq" for row, count in per_domain.items()}
    assert Counter(zip(listing.domains, describe_rows(listing), strict=True)) == expected
    assert sum(listing.is_test) == 4


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("a/p{1,2,3} b/p{3,4,5} unlabeled/{p1,p9}", ["p1", "p2", "p3", "p3", "p4", "p5", "p1", ""]),
        ("a/a/p{1,2,3} b/b/p{3,4,5}", ["p1", "p2", "p3", "p3", "p4", "p5"]),
        ("a/{x/p1,x/p2,y/p3} b/z/p{4,5,6}", ["x/p1", "x/p2", "y/p3", "z/p4", "z/p5", "z/p6"]),
        ("a/p{1,2,3}/{left,right} b/p4", ["p1", "p1", "p2", "p2", "p3", "p3", "p4"]),
        ("a/p{1,2,3} b/more c", ["p1", "p2", "p3", "", ""]),
        ("train/a/p{1,2,3} train/b/p{4,5,6} test/a/p1", ["p1", "p2", "p3", "p4", "p5", "p6", "p1"]),
        ("a/{x,y} b/{z,w}", []),
    ],
)
def test_list_directory_reads_subdirectories_as_groups(tmp_path, layout, expected):
    assert list(list_directory(create_layout(tmp_path, layout)).groups) == expected


@pytest.mark.parametrize(
    ("layout", "class_level"),
    [("a/p{0,1,2}{0,1,2}{0,1,2} b/q{0,1,2}{0,1,2}{0,1,2}", None), ("{p,q}/{a,b}/s{1,2,3,4}", 2)],
)
def test_automatic_test_set_keeps_directory_groups_together(tmp_path, layout, class_level):
    listing = list_directory(create_layout(tmp_path, layout, image_count=2), class_level)
    pairs = set(zip((path.parent.name for path in listing.images), listing.is_test, strict=True))
    assert len(pairs) == len(dict(pairs)) and set(listing.is_test) == {True, False}


def test_class_level_reaches_data_set_from_command_line(tmp_path):
    for batch in ("batch1", "batch2"):
        for directory in (write_digit_directory(tmp_path / batch, train=4, test=0) / "train").iterdir():
            (tmp_path / "data" / directory.name).mkdir(parents=True, exist_ok=True)
            directory.rename(tmp_path / "data" / directory.name / batch)
    assert prepare_run(tmp_path / "data", "class_level=1")[1].class_names == ["0", "1", "2"]
    for assignments, message in [([], "which level"), (["class_level=top"], "class_level=top is not 1")]:
        with pytest.raises(UserError, match=message):
            prepare_run(tmp_path / "data", *assignments)


DIRECTORY_NAMES = st.sampled_from(
    ["a", "b", "c", "train", "test", "val_set", "unlabeled", "p1", "2024", ".git"]
)
FILE_NAMES = st.sampled_from(["x.png", "y.PNG", "notes.txt", "._x.png", os.fsdecode(b"\xe9.png")])


@settings(max_examples=100, derandomize=True)
@given(
    base=st.sampled_from(["{a,b}", "{train,test}/{a,b}", "w/train/train/{a,b}", "{c,p1}/{a,b}"]),
    additions=st.lists(st.tuples(st.lists(DIRECTORY_NAMES, max_size=3), FILE_NAMES), max_size=5),
    class_level=st.sampled_from([None, None, 1, 2]),
)
def test_create_file_source_accounts_for_every_file_or_refuses(base, additions, class_level):
    with tempfile.TemporaryDirectory() as name:
        root = create_layout(Path(name), base)
        for path in [*root.rglob("*.png"), *(root.joinpath(*parts, file) for parts, file in additions)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2)).save(path, "PNG")
        try:
            source = create_file_source(root, class_level)
        except UserError as error:
            assert name in str(error)
            return
        visible = [
            path
            for path in root.rglob("*")
            if path.is_file() and "/." not in str(path.relative_to(root.parent))
        ]
    listing, (summary,) = source.read_listing(), source.notes
    assert len(set(listing.images)) == len(listing.images) and set(listing.images) <= set(visible)
    reported_counts = re.findall(r"(?:Not images|not read): (\d+)", summary.encode().decode())
    assert len(listing.images) + sum(map(int, reported_counts)) == len(visible)
    for path, label, is_test in zip(listing.images, listing.labels, listing.is_test, strict=True):
        parts = path.relative_to(root).parts
        assert label < 0 or listing.class_names[label] in parts
        assert label != NO_LABEL or "unlabeled" in parts
        if label >= 0 and not is_test and not listing.domains and "test" not in listing.class_names:
            assert "test" not in parts[: parts.index(listing.class_names[label]) + 1]


@settings(max_examples=40, derandomize=True)
@given(
    split_names=st.tuples(
        st.sampled_from(["train", "Training Set", "seg_train", "train2017", "TRAINDATA"]),
        st.sampled_from(["val", "Validation-images", "seg_valid", "dev"]),
        st.sampled_from(["test", "testSet", "seg_test", "held_out"]),
    ),
    classes=st.lists(
        st.sampled_from(["a", "valid", "train", "test_tube", "007", "é"]), min_size=2, unique=True
    ),
    is_doubled=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    wrapper=st.sampled_from(["", "archive", "data/data"]),
)
def test_list_directory_recovers_generated_splits_and_labels(split_names, classes, is_doubled, wrapper):
    with tempfile.TemporaryDirectory() as name:
        expected = {}
        for split, split_name, doubled in zip(["train", "val", "test"], split_names, is_doubled, strict=True):
            directory = Path(name, wrapper, *[split_name] * (1 + doubled))
            for class_name in classes:
                expected[create_layout(directory, class_name) / class_name / "0.png"] = (
                    f"{split}:{class_name}"
                )
        listing = list_directory(Path(name))
    assert dict(zip(listing.images, describe_rows(listing), strict=True)) == expected
