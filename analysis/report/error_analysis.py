"""Error analysis of the selected model: weak classes, suspect labels, and images that fit no class."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.document.formatting import MISSING
from analysis.document.page import ImageExample, ImageExamples, Section, create_section
from analysis.document.table import ReportTable, TableColumn, create_number_entry, create_text_column
from analysis.labeling.page import LabelingItem, format_labeling_csv, render_labeling_page
from analysis.plots.confusion import create_confusion_figure
from analysis.report.gallery import encode_data_uri
from analysis.results.files import read_parquet
from analysis.results.selected_model import SelectedModel
from analysis.statistics.label_audit import LabelAudit, audit_labels
from analysis.statistics.unknown_images import UnknownImages, find_unknown_images
from analysis.text.answer import AUDIT_CSV_NAME, AUDIT_PAGE_NAME, SAVED_AUDIT_NAME
from analysis.text.path_redaction import shorten_path
from analysis.text.protocol import add_protocol

THUMBNAILS_FILE_NAME = "thumbnails.parquet"
"""In the study directory: `path` and a JPEG `picture` for each of `ErrorAnalysis.thumbnail_paths`."""
MAX_CLASS_ROWS = 40
MAX_CONFUSED_NAMES = 3
MAX_EXAMPLES = 12
MAX_AUDIT_PAGE_IMAGES = 500


@dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    model: SelectedModel

    @cached_property
    def audit(self) -> LabelAudit | None:
        return audit_labels(self.model)

    @cached_property
    def unknown_images(self) -> UnknownImages | None:
        return find_unknown_images(self.model)

    @property
    def thumbnail_paths(self) -> list[str]:
        """The images that the report and the audit's labeling page show."""
        suspects = self.audit.suspects["path"][:MAX_AUDIT_PAGE_IMAGES] if self.audit else []
        unknown = self.unknown_images.flagged["path"][:MAX_EXAMPLES] if self.unknown_images else []
        return list(dict.fromkeys([*suspects, *unknown]))

    def create_sections(self, include_images: bool) -> list[Section]:
        if self.model.confusions.empty:
            return []
        tables = add_protocol([self.model.cell], self._create_class_table())
        sections = create_section("Classes", *tables, create_confusion_figure(self.model))
        if include_images:
            mistakes = self._create_audit_examples() or self._create_mistake_examples()
            sections += create_section("Images to check", mistakes, self._create_unknown_examples())
        return sections

    def create_attachments(self) -> dict[str, str]:
        """Return the audit's CSV file and labeling page by file name; none if no label is contradicted."""
        if not self.audit or self.audit.suspects.empty:
            return {}
        get_name = self.model.get_class_name
        items = [
            LabelingItem(
                row.path,
                self._thumbnails.get(row.path, ""),
                guess=get_name(row.predicted),
                confidence=float(row.confidence),
                given_label=get_name(row.label),
            )
            for row in self.audit.suspects.itertuples()
        ]
        page = render_labeling_page(
            items[:MAX_AUDIT_PAGE_IMAGES],
            list(map(get_name, self.model.class_metrics.index)),
            title="Labels to check",
            description="Held-out predictions contradict these labels, most strongly first. "
            "The model can be wrong too, so judge by the image.",
            csv_name=SAVED_AUDIT_NAME.format(name=self.model.cell.study.directory.resolve().name),
        )
        return {AUDIT_CSV_NAME: format_labeling_csv(items), AUDIT_PAGE_NAME: page}

    @cached_property
    def _thumbnails(self) -> dict[str, str]:
        if not (path := self.model.cell.study.directory / THUMBNAILS_FILE_NAME).exists():
            return {}
        rows = read_parquet(path, ["path", "picture"]).to_pylist()
        return {row["path"]: encode_data_uri(row["picture"], "jpeg") for row in rows}

    def _create_class_table(self) -> ReportTable:
        model = self.model
        shown, class_count = model.class_outcomes[:MAX_CLASS_ROWS], len(model.class_outcomes)

        def list_confusions(class_index: int) -> str:
            confusions = model.list_confusions(class_index)[:MAX_CONFUSED_NAMES]
            return ", ".join(f"{name} ({image_count})" for name, image_count in confusions) or MISSING

        label_counts = [model.class_metrics["labelled"].get(index) for index in shown.index]
        columns = [
            create_text_column("Class", list(map(model.get_class_name, shown.index))),
            TableColumn("Labels", [create_number_entry(count, "{}") for count in label_counts]),
            TableColumn("Images scored", [create_number_entry(count, "{}") for count in shown["images"]]),
            TableColumn("Accuracy (%)", list(map(create_number_entry, shown["accuracy"]))),
            create_text_column("Most often predicted as (images)", list(map(list_confusions, shown.index))),
        ]
        is_complete = len(shown) == class_count
        title = (
            "Classes, weakest first"
            if is_complete
            else f"The weakest {len(shown)} of {class_count:,} classes"
        )
        return ReportTable("classes", title, columns, model.prediction_source, model.prediction_source)

    def _create_audit_examples(self) -> ImageExamples | None:
        if not self.audit or not (examples := self._list_examples(self.audit.suspects, self._thumbnails)):
            return None
        caption = (
            f"Most contradicted first{_describe_selection(examples, self.audit.suspects)}. "
            f"Probabilities are means over the seeds of {self.model.arm.mention}, from models that did not "
            "train on the image. Judge by the image: copying predictions into labels inflates later scores."
        )
        return ImageExamples("Labels that may be wrong", caption, examples, [AUDIT_PAGE_NAME, AUDIT_CSV_NAME])

    def _create_unknown_examples(self) -> ImageExamples | None:
        if not self.unknown_images:
            return None
        examples = self._list_examples(self.unknown_images.flagged, self._thumbnails)
        caption = (
            f"Highest novelty score first{_describe_selection(examples, self.unknown_images.flagged)}. "
            "If several show the same thing, label them as a new class."
        )
        return ImageExamples("Unlabeled images that fit no class", caption, examples)

    def _create_mistake_examples(self) -> ImageExamples | None:
        """Return one run's mistakes, for a study without an audit."""
        model = self.model
        if model.scored_run is None or not (path := model.scored_run / "mistakes.parquet").exists():
            return None
        rows = read_parquet(path, ["path", "label", "predicted", "confidence", "picture"]).to_pandas()
        sources = dict(zip(rows["path"], map(encode_data_uri, rows["picture"]), strict=True))
        examples = self._list_examples(
            rows.sort_values("confidence", ascending=False, kind="stable"), sources
        )
        caption = f"{model.prediction_source} A confident mistake is sometimes a wrong label."
        return ImageExamples("The most confident mistakes", caption, examples)

    def _list_examples(self, rows: pd.DataFrame, sources: dict[str, str]) -> list[ImageExample]:
        return [
            ImageExample(
                sources[row.path],
                self.model.get_class_name(row.label) if "label" in rows else "",
                self.model.get_class_name(row.predicted),
                row.confidence,
                shorten_path(row.path),
            )
            for row in rows[:MAX_EXAMPLES].itertuples()
            if row.path in sources
        ]


def _describe_selection(examples: list[ImageExample], rows: pd.DataFrame) -> str:
    return f"; {len(examples)} of {len(rows):,} are shown" if len(examples) < len(rows) else ""
