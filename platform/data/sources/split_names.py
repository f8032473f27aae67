"""Parses split names and missing-label markers in the names of directories, columns and labels."""

import re

from platform.data.listing import TEST, TRAIN, UNLABELED, VALIDATION

_SPLIT_BY_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], TEST),
    **dict.fromkeys(
        ["unlabelled", "unlabeled", "unannotated", "unsupervised", "unsup", "nolabel"], UNLABELED
    ),
}
SPLIT_WORDS = tuple(_SPLIT_BY_WORD)
HELD_OUT = (VALIDATION, TEST)
_FILLER = r"(?:data)?sets?|data|images?|imgs?|photos|pictures|split"
_FUSED_FILLER = re.compile(rf"({'|'.join(SPLIT_WORDS)})(?:{_FILLER})")
_NEGATED_LABEL = re.compile(r"\b(?:no|not|non|un|without) label(?:s|ed|led)?\b")
_MISSING_LABEL_MARKERS = {
    *("-1", "-1.0", "−1", "-", "--", "?", "nan", "null", "n/a", "<na>", "#n/a", "#ref!", "#value!", "#name?"),
    *("unknown", "unsorted", "unclassified", "uncategorized", "uncategorised", "todo", "tbd"),
}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `segTrain_2017`, without numbers and fillers such as `set`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    text = _NEGATED_LABEL.sub("unlabeled", re.sub(r"\b(hold|held) out\b", "holdout", " ".join(words)))
    words = [fused[1] if (fused := _FUSED_FILLER.fullmatch(word)) else word for word in text.split()]
    return [word for word in words if not re.fullmatch(_FILLER, word)]


def find_mentioned_split(name: str) -> str | None:
    """Return the one split that a word of `name` stands for: TEST for `seg_test`, but also `test_tube`."""
    splits = {_SPLIT_BY_WORD[word] for word in split_words(name) if word in _SPLIT_BY_WORD}
    if splits == {TRAIN, UNLABELED}:
        return UNLABELED
    return splits.pop() if len(splits) == 1 else None


def list_other_words(name: str) -> list[str]:
    return [word for word in split_words(name) if word not in _SPLIT_BY_WORD]


def parse_split_name(name: str) -> str | None:
    """Return the split that all of `name` stands for, as `Test`, `test_set` and `test2017` do."""
    return None if list_other_words(name) else find_mentioned_split(name)


def may_mean_unlabeled(name: str) -> bool:
    """Return whether `name` can be either a class or a marker of images that have no label."""
    return name.casefold() in _MISSING_LABEL_MARKERS or find_mentioned_split(name) == UNLABELED
