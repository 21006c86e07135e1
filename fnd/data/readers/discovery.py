"""Finding the files of a user's corpus, and their labels and parts."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, filterfalse, takewhile
from pathlib import Path, PurePosixPath

import polars as pl

from fnd.data.readers import limits
from fnd.data.readers.columns import get_expected_columns
from fnd.data.readers.decoding import Decoder
from fnd.data.readers.files import FilePath, get_extension, open_bytes, open_zip
from fnd.data.readers.labels import LabelMapper, format_class_arguments
from fnd.data.readers.layout import convert_to_string_frame
from fnd.data.readers.names import parse_labels, parse_parts
from fnd.data.readers.shards import Shard
from fnd.data.readers.tables import BATCH_SIZE, TABLE_EXTENSIONS, read_batches, read_json_batches
from fnd.data.reading import Reading
from fnd.errors import InputError, format_argument
from fnd.logging_utils import logger

_IGNORED_FILE_PATTERN = re.compile(
    r"(?i)(\.|~\$).*|__macosx|_success|(readme|licen[cs]e|citation)(\.\w+)?|thumbs\.db|desktop\.ini"
)
_EXTENSION_PATTERN = re.compile(rf"(?i)({'|'.join(map(re.escape, TABLE_EXTENSIONS))})?(\.gz|\.zip)?$")
_DOCUMENT_EXTENSIONS = (".txt", ".md", "")
_MAX_DIRECTORY_DEPTH = 8  # also terminates a cycle of symbolic links
_MAX_TABLE_COUNT = 20  # more names in one directory are those of articles
_MAX_LISTED_NAME_COUNT = 5


@dataclass
class CorpusPath:
    """A file, with the `components` of its path below the dataset's root. A document is one text, and not a table.

    `name` stands for it in messages: that of the directory or file in which a label or a part was expected.
    """

    path: FilePath
    components: tuple[str, ...]
    extension: str
    is_table: bool
    is_document: bool = False
    label: str | None = None
    part: str | None = None
    name: str = ""


def list_files(path: Path) -> list[CorpusPath]:
    """List a file, a directory, a zip archive or a glob pattern's matches, without hidden files and documentation."""
    if path.exists():
        return list(_walk_path(path, () if path.is_dir() or path.suffix.lower() == ".zip" else (path.name,)))
    root, files = Path(*takewhile(lambda component: "*" not in component, path.parts)), dict[object, CorpusPath]()
    for match in sorted(root.glob(str(path.relative_to(root)))) if root != path else ():
        if not any(map(_IGNORED_FILE_PATTERN.fullmatch, components := match.relative_to(root).parts)):
            files |= {file.components: file for file in _walk_path(match, components)}
    return list(files.values())


def _walk_path(path: FilePath, components: tuple[str, ...], depth: int = 0) -> Iterator[CorpusPath]:
    if depth > _MAX_DIRECTORY_DEPTH:
        raise InputError(f"{path} is nested over {_MAX_DIRECTORY_DEPTH} directories deep. Pass a subdirectory.")
    if isinstance(path, Path) and path.suffix.lower() == ".zip" and path.is_file():
        with open_bytes(path):  # for its size and signature checks
            path = zipfile.Path(open_zip(path, path))
    if not path.is_dir():
        yield CorpusPath(path, components, get_extension(path), not depth or get_extension(path) in TABLE_EXTENSIONS)
        return
    for name in sorted(filterfalse(_IGNORED_FILE_PATTERN.fullmatch, (child.name for child in path.iterdir()))):
        yield from _walk_path(path / name, (*components, name), depth + 1)


def find_file_shards(path: Path, reading: Reading, decoder: Decoder) -> tuple[list[Shard], int]:
    """Return the shards at `path`, and the number of documents that are dropped for their directory's name."""
    files = list_files(path)
    if reading.files:
        used_files = _apply_rules(path, files, reading)
    else:
        used_files = _select_files(path, list(_parse_paths(files, reading, depth=0, is_root=True)), reading)
    if not used_files:
        raise InputError(f"{path} contains no table, and no directory of text files that is named for a class.")
    if 0 < len(unassigned_files := [file for file in used_files if not file.part]) < len(used_files):
        raise _create_layout_error(path, unassigned_files, "Add train, valid or test to each name.")
    groups: dict[object, list[CorpusPath]] = {}
    for file in used_files:
        if not (file.is_table or file.is_document):
            raise InputError(f"{file.path} is neither a text file nor a table. Convert or remove it.")
        key = file.components[:-1] if file.is_document else ".json" if file.extension == ".json" else file.components
        groups.setdefault((key, file.label, file.part), []).append(file)
    if all(file.is_document or file.extension == ".json" for file in used_files) and len(used_files) > 1:
        decoder.document_paths = [file.path for file in used_files]
    used_components = {file.components for file in used_files}
    if unused_files := [file for file in files if file.components not in used_components]:
        logger.warning(f"In {path}, not used: {_format_names(unused_files)}.")
    is_dropping_documents = used_files[0].is_document and not reading.files
    dropped_count = sum(is_dropping_documents and file.extension == ".txt" for file in unused_files)
    return [_create_shard(group, reading, decoder) for group in groups.values()], dropped_count


def _apply_rules(path: Path, files: Sequence[CorpusPath], reading: Reading) -> list[CorpusPath]:
    """Return the files that match `reading.files`, each with the first label and the first part that it is given."""
    matched_components = set()
    for rule in reading.files:
        patterns = (rule.pattern, f"{rule.pattern}/**")
        if not (matches := [file for file in files if any(map(PurePosixPath(*file.components).full_match, patterns))]):
            raise InputError(f"No file in {path} matches {rule.pattern!r}. Write the pattern relative to the dataset.")
        for file in matches:
            file.label, file.part = file.label or rule.label, file.part or rule.part
            file.is_document |= bool(rule.label) and len(matches) > 1 and file.extension in _DOCUMENT_EXTENSIONS
            matched_components.add(file.components)
    return [file for file in files if file.components in matched_components]


def _parse_paths(files: Sequence[CorpusPath], reading: Reading, depth: int, is_root: bool) -> Iterator[CorpusPath]:
    """Yield the `files` below one directory at `depth`, each with its nearest label and its outermost part."""
    has_articles = sum(len(file.components) == depth + 1 for file in files) > _MAX_TABLE_COUNT
    files_by_name: dict[str, list[CorpusPath]] = {}
    for file in files:
        name, is_leaf = file.components[depth], len(file.components) == depth + 1
        file.is_document = is_leaf and bool(file.label or has_articles) and file.extension in _DOCUMENT_EXTENSIONS
        is_json_article = file.extension == ".json" and (has_articles or name[: -len(".json")].isdigit())
        if is_leaf and ((file.is_document and file.label) or is_json_article or not file.is_table):
            yield file
        else:
            files_by_name.setdefault(name, []).append(file)
    stems = [_EXTENSION_PATTERN.sub("", name) for name in files_by_name]
    is_root = is_root and len(stems) == 1  # then this is the name of the entire corpus
    labels = parse_labels(stems, reading) if not (is_root or reading.label) else [None] * len(stems)
    parts = parse_parts(stems)
    for members, label, part in zip(files_by_name.values(), labels, parts, strict=True):
        if members[0].label:  # below a class, a lone `rumor` or `test` among other names is a topic or a title
            is_contrasted = len(set(filter(None, labels))) > 1
            label = label if is_contrasted or label in ("fake", "real", *reading.fake, *reading.real) else None
            part = part if all(parts) else None
        for file in () if is_root else members:
            file.label, file.part = label or file.label, file.part or part
            file.name = "/".join(file.components[: depth + 1]) if any(labels) or not file.name else file.name
        is_leaf = len(members[0].components) == depth + 1
        yield from members if is_leaf else _parse_paths(members, reading, depth + 1, is_root)


def _select_files(path: Path, files: Sequence[CorpusPath], reading: Reading) -> list[CorpusPath]:
    """Return the files to read. Beside labelled files, the others are dropped only if `reading` has both classes."""
    files = [file for file in files if file.is_table or file.label]
    unlabelled_files = [file for file in files if not file.label]
    if len(unlabelled_files) < len(files):
        if not unlabelled_files or (reading.fake and reading.real):
            return [file for file in files if file.label]
        classes_by_label = LabelMapper(str(path), reading).classes_by_label
        labels = {classes_by_label.get(file.label): file.label for file in files if file.label}
        name = _EXTENSION_PATTERN.sub("", PurePosixPath(unlabelled_files[0].name).name)
        arguments = [format_argument(class_name, labels.get(class_name, name)) for class_name in ("fake", "real")]
        condition = "To drop them" if len(labels) > 1 else f"If {name} is the other class"
        has_class_word = any(word in labels for word in map(classes_by_label.get, re.split(r"[\W_]", name.lower())))
        remedy = (
            "Name each class." if has_class_word and len(labels) == 1 else f"{condition}, pass {' '.join(arguments)}."
        )
        raise _create_layout_error(path, unlabelled_files, remedy)
    parts = {file.part for file in files}
    if "train" in parts and len({file.name for file in files if not file.part}) <= _MAX_TABLE_COUNT:
        return [file for file in files if file.part]
    if len(files) <= 1 or reading.label or any(parts) or all(file.extension == ".json" for file in files):
        return files
    remedy = f"Pass one, as in {format_argument('datasets', files[0].path)}, or name their label column with "
    raise _create_layout_error(path, files, f"{remedy}{format_argument('label')}.")


def _create_layout_error(path: Path, files: Sequence[CorpusPath], remedy: str) -> InputError:
    return InputError(
        f"In {path}, no class or part can be inferred for {_format_names(files)}. {remedy} {format_class_arguments()} "
        "take the names of files or directories, and `reading.files` in a suite file maps any layout."
    )


def _format_names(files: Sequence[CorpusPath]) -> str:
    names = list(dict.fromkeys(file.name or "/".join(file.components) for file in files))
    surplus_count = len(names) - _MAX_LISTED_NAME_COUNT
    return ", ".join(names[:_MAX_LISTED_NAME_COUNT]) + (f" and {surplus_count:,} more" if surplus_count > 0 else "")


def _create_shard(files: Sequence[CorpusPath], reading: Reading, decoder: Decoder) -> Shard:
    first_file, paths = files[0], tuple(file.path for file in files)
    if first_file.is_document:
        read_shard = partial(_read_document_batches, paths, decoder)
    elif len(paths) > 1:
        read_shard = partial(read_json_batches, paths, decoder)
    else:
        read_shard = partial(read_batches, paths[0], get_expected_columns(reading), decoder)
    name = paths[0].parent if first_file.is_document or len(paths) > 1 else paths[0]
    return Shard(str(name), read_shard, paths, first_file.label, first_file.part)


def _read_document_batches(paths: Sequence[FilePath], decoder: Decoder) -> Iterator[pl.DataFrame]:
    for batch_paths in batched(paths, BATCH_SIZE, strict=False):
        texts = []
        for path in batch_paths:
            with decoder.open_text(path, needs_signature_check=False) as stream:
                texts.append(stream.read(limits.MAX_TEXT_LENGTH + 1))
        yield convert_to_string_frame(batch_paths[0].parent, pl.DataFrame({"text": texts}))
