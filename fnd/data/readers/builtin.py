"""The reader for built-in corpora."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from fnd.data.catalog import CORPORA, CorpusFile
from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN, CorpusInfo, Edition
from fnd.data.domains import extract_domains
from fnd.data.download import find_corpus_files, get_data_directory
from fnd.data.readers.labels import format_class_arguments
from fnd.data.readers.tables import read_batches, read_headerless_batches
from fnd.errors import InputError
from fnd.file_utils import compute_checksum


class BuiltInReader:
    """Reads the corpus `name` of `CORPORA`. The constructor finds its files in `data_dir`, or downloads them."""

    def __init__(self, name: str, data_dir: str | Path | None) -> None:
        self.name = name
        self._source = CORPORA[name]
        self.text_columns = self._source.text_columns
        paths = find_corpus_files(self._source, get_data_directory(data_dir))
        self._paths_by_file = dict(zip(self._source.files, paths, strict=True))
        self._row_count = 0

    def read_batches(self, is_streaming: bool) -> Iterator[pl.DataFrame]:
        """Yield the fields with each row's class and part. Streaming does not change the batches."""
        source = self._source
        for file, path in self._paths_by_file.items():
            required_columns = self._list_required_columns(file)
            if source.headerless_columns:
                batches = read_headerless_batches(path, source.headerless_columns)
            else:
                batches = read_batches(path, required_columns)
            for batch in batches:
                if missing_columns := [name for name in required_columns if name not in batch.columns]:
                    raise InputError(
                        f"{path} lacks the column {missing_columns[0]!r}. Replace it with the official {file.name}."
                    )
                self._row_count += len(batch)
                fields = batch.drop(source.label_column, *source.unused_columns, strict=False)
                if source.url_column:
                    fields = fields.with_columns(domain=extract_domains(pl.col(source.url_column)))
                yield fields.with_columns(
                    self._map_labels(file, batch).alias(LABEL_COLUMN), pl.lit(file.part, pl.String).alias(PART_COLUMN)
                )

    def create_info(self) -> CorpusInfo:
        """Return the corpus's record, without class counts. All batches must have been read."""
        checksums = {file.name: compute_checksum(path) for file, path in self._paths_by_file.items()}
        return CorpusInfo(
            name=self.name,
            description=self._source.description,
            credit=self._source.credit,
            edition=self._detect_edition(checksums),
            classes=self._source.classes,
            class_counts={},
            official_rows=self._source.row_count,
            checksums=checksums,
            group_column=self._source.group_column,
        )

    def _list_required_columns(self, file: CorpusFile) -> list[str]:
        source = self._source
        label_column = None if file.class_name else source.label_column
        return [name for name in (*source.text_columns, label_column, source.url_column or source.group_column) if name]

    def _map_labels(self, file: CorpusFile, batch: pl.DataFrame) -> pl.Series:
        if file.class_name:
            return pl.repeat(file.class_name, len(batch), eager=True)
        labels = batch[self._source.label_column].str.strip_chars().str.to_lowercase()
        classes_by_label = self._source.classes_by_label
        if unknown_labels := set(labels) - set(classes_by_label):
            raise InputError(
                f"{self._paths_by_file[file]} has the label {min(unknown_labels)!r}, where "
                f"{', '.join(classes_by_label)} are expected. Replace the file, or pass its path as the dataset, "
                f"with {format_class_arguments()}."
            )
        return labels.replace_strict(classes_by_label, return_dtype=pl.String)

    def _detect_edition(self, checksums: dict[str, str]) -> Edition:
        if self._source.is_bundled:
            return "demonstration"
        if all(checksums[file.name] == file.sha256 for file in self._paths_by_file):
            return "official"
        return "subset" if self._row_count < self._source.row_count else "variant"
