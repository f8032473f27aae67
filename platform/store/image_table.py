"""Records which images a study's data held, so that studies of different labels can be compared."""

from collections.abc import Iterable

import pandas as pd

from platform.common.atomic_io import write_file
from platform.data.dataset import load_dataset, load_stored_images
from platform.data.sources.registry import DATASET_NAMES
from platform.planning.plan import Experiment
from platform.store.study_directory import StudyDirectory


def write_image_tables(directory: StudyDirectory, experiments: Iterable[Experiment]) -> None:
    """Write `images/FINGERPRINT.parquet` for each user data set: every image's digest, cluster and group."""
    for settings in (experiment.default.settings for experiment in experiments):
        if settings.data in DATASET_NAMES:
            continue
        path = directory.path / "images" / f"{load_dataset(settings).fingerprint}.parquet"
        if not path.exists():
            images = load_stored_images(settings)
            columns = {"image_id": images.image_ids, "cluster": images.clusters, "group": images.groups}
            write_file(path, pd.DataFrame(columns).to_parquet(index=False))
