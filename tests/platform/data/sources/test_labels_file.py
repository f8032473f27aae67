"""A labels file, as people and tools write it, is read one way or refused with its line."""

import pytest

from analysis.markup.spreadsheets import escape_csv_formula
from platform.data.sources.table.labels_file import list_labels_file
from search_spaces.errors import UserError
from tests.platform.data.sources.test_directory_layouts import describe_rows

FILES = ("images/1.png", "images/2.jpg", "images/my 3.png", "other/4.png", "other/5.png", "more/5.png")


@pytest.fixture
def read_labels_text(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read_labels(text):
        (tmp_path / "labels.csv").write_text(text)
        listing, notes = list_labels_file(tmp_path / "labels.csv")
        names = [str(path.relative_to(tmp_path)) for path in listing.images]
        return dict(zip(names, describe_rows(listing), strict=True)), " ".join(notes)

    return read_labels


def format_rows(header, *cells):
    return "\n".join([header, *(f"{name},{cell}" for name, cell in zip(FILES, cells, strict=False))])


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("filename,label", ["images/1.png,a", "images/2.jpg,b", "images/my 3.png,"]),
        ("File Name;Class", ["1.png;a", "2.JPG;b", "my 3.png;unlabeled"]),
        ("id,label", ["1,a", "2,b", "my 3,-1"]),
        ("id,breed", ["images/1,a", "images/2,b", "images/my 3.png"]),
        (
            "path,label",
            [
                "C:\\data\\images\\1.png,a",
                "C:\\data\\images\\2.jpg,b",
                "path,label",
                "file:///d/images/my%203.png,",
            ],
        ),
        (
            "annotator,choice,id,image",
            [
                "1,a,4,/data/upload/7/0a1b2c3d-1.png",
                "1,b,5,http://localhost:8080/data/upload/7/ffee0011-2.jpg",
                "1,,1,/data/local-files/?d=project/images/my%203.png",
            ],
        ),
        ("path,label,notes", ['images/1.png,a,"two\nlines"', 'images/2.jpg,b,5" wide', "images/my 3.png,,"]),
    ],
)
def test_list_labels_file_reads_other_headers_and_references(read_labels_text, header, rows):
    assert read_labels_text("\n".join([header, *rows]))[0] == dict(
        zip(FILES, ["train:a", "train:b", "unlabeled"], strict=False)
    )


def test_list_labels_file_names_renamed_and_ignored_columns(read_labels_text):
    notes = read_labels_text(format_rows("image,label,Annotator,", "a,1,x", "b,2"))[1]
    assert "'image' as path" in notes and "ignored: 'Annotator', number 4." in notes
    assert read_labels_text(format_rows("Path,label,", "a,", "b,"))[1] == ""


@pytest.mark.parametrize("column", ["split", "set", "Usage"])
def test_list_labels_file_finds_split_column_by_its_values(read_labels_text, column):
    rows = read_labels_text(format_rows(f"path,label,{column}", "a,Training", "b,", "a,test_set"))[0]
    assert list(rows.values()) == ["train:a", "train:b", "test:a"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["-1", "+1"], ["train:-1", "train:+1"]),
        (["'-1", "0", "1"], ["train:-1", "train:0", "train:1"]),
        (["-2", "-1", "0"], ["train:-2", "train:-1", "train:0"]),
        (["a", "b", "'unknown"], ["train:a", "train:b", "train:unknown"]),
        (["0", "1", "'NA"], ["train:0", "train:1", "train:NA"]),
        (["a", "b", "No label"], ["train:a", "train:b", "unlabeled"]),
        (["NA", "none", "'=1"], ["train:NA", "train:none", "train:=1"]),
    ],
)
def test_list_labels_file_tells_classes_from_missing_labels(read_labels_text, labels, expected):
    assert list(read_labels_text(format_rows("path,label", *labels))[0].values()) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_rows("path,label,notes", "a,", "b,", 'a,"blurred', "b,"), "line 4: a quote is left open"),
        (format_rows("path,label,notes", "a,", 'b,"blurred', "a,", 'b,5"'), "line 3: a quote is left open"),
        (format_rows("path,label", "a", '"b', "a"), "line 3: a quote is left open"),
        ('id,label,notes\n1,a,\n2,b,"x\n4,a', "line 3: a quote is left open"),
        ('path,label\n"images/1.png,a\nimages/2.jpg,b', "line 2: a quote is left open"),
        (format_rows("path,label", "0", "1", "-1"), "line 4: the label '-1' can be a class"),
        (format_rows("path,label", "a", "b", "#N/A"), "line 4: the label '#N/A' can be a class"),
        (format_rows("path,label", "a", "nan"), "line 3: the label 'nan' can be a class"),
        (format_rows("path,label", "0", "1", "NA"), "line 4: the label 'NA' can be a class"),
        (format_rows('"path","label"', '"a"', '"b"', "NA"), "line 4: the label 'NA' can be a class"),
        (format_rows("path,label", "a", "b", "a\u200b"), "one label"),
        (format_rows("path,label", "0", "1", "０"), "one label"),
        (format_rows("path,label", "-2.5", "1", '"−2,5"'), "one label"),
        (format_rows("image,choice", "a", '"{""choices"": [""a"", ""b""]}"'), "line 3: .* is a list"),
        (format_rows("path,class,category", "a,x", "b,y"), "both 'class' and 'category'"),
        (format_rows("path,label,is_test", "a,0", "b,0", "a,1"), "'is_test' may mark a split"),
        (format_rows("path,label,split", "a,train", "b,train", "test"), "line 4: fewer cells than columns"),
        ("id,label\n1,a\n5,b", "line 3: '5' can be more/5.png or other/5.png"),
        ("path,label\nimages/1.png,a\nimages/4.png,b", "line 3: there is no file"),
        ("path,label\nimages/1.png,a\n4.png,b", "line 3: there is no file"),
        ("path,label\nimages/1.png,a\nother/../images/1.png,b", "listed twice"),
        ("images/1.png,a\nimages/2.jpg,b", "needs a header line"),
    ],
)
def test_list_labels_file_refuses_ambiguous_content(read_labels_text, text, message):
    with pytest.raises(UserError, match=message):
        read_labels_text(text)


def test_escape_csv_formula_keeps_plain_numbers():
    numbers, formulas = ["-1", "+1", "-0.5", "-1e-3"], ["-1+1", "-ve", "=1", "+", "-1\n=1", "@1"]
    assert [escape_csv_formula(text) for text in numbers + formulas] == numbers + [
        f"'{text}" for text in formulas
    ]


@pytest.mark.parametrize(
    ("header", "cells", "expected_groups"),
    [
        ("path,label,Patient ID", ["a,p", "b,p", "a,q"], ["p", "p", "q"]),
        ("path,label,lesion_id,patient_id", ["a,1,p", "b,2,p", "a,3,q"], ["p", "p", "q"]),
        ("path,label,patient,group", ["a,1,x", "b,2,y", "a,3,y"], ["x", "y", "y"]),
        ("path,patient", ["p", "p", "q"], ["", "", ""]),
    ],
)
def test_list_labels_file_reads_a_patient_column_as_the_group(
    read_labels_text, tmp_path, header, cells, expected_groups
):
    read_labels_text(format_rows(header, *cells))
    assert list_labels_file(tmp_path / "labels.csv")[0].groups == expected_groups
