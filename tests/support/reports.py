"""Writing of a study's report without terminal output."""

from analysis.report.study_report import create_study_page
from analysis.results.loading import load_study
from platform.workflows.report import write_study_report


def write_report(directory):
    return write_study_report(create_study_page(load_study(directory)), directory)
