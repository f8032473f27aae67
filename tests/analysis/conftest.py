import shutil

import pytest

from tests.support.reports import write_report
from tests.support.synthetic_studies import write_own_data_study, write_study


@pytest.fixture(scope="session")
def reported_study(tmp_path_factory):
    """A complete study with its report. Tests must not modify it."""
    directory = write_study(tmp_path_factory.mktemp("study"), pictures=True)
    write_report(directory)
    return directory


@pytest.fixture(scope="session")
def own_data_study(tmp_path_factory):
    """A complete study of a user's own data, with its report. Tests must not modify it."""
    directory = write_own_data_study(tmp_path_factory.mktemp("own"))
    write_report(directory)
    return directory


@pytest.fixture
def study_directory(reported_study, tmp_path):
    """A writable copy of `reported_study`, without the report."""
    return shutil.copytree(reported_study, tmp_path / "study", ignore=shutil.ignore_patterns("report"))
