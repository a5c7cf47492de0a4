"""Finds the data files of a corpus directory, and assigns them to splits."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....spaces.errors import InputError
from ...data.rows import read_rows
from ...data.split_names import SPLIT_PATTERNS, find_split_names
from ...data.text import get_suffix, reject_convertible_file

DATA_SUFFIXES = {".ann", ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".txt"}
METADATA_FILE = re.compile(r"rel2id|pid2name|(^|_)types\.json|dataset_infos?\.json", re.I)
"""Files that are distributed with a corpus and contain no examples."""
DOCUMENTATION_FILE = re.compile(r"readme|licen[cs]e", re.I)
"""Ignored unless the name also contains a split, as `licenses_test.csv` does."""
NON_DATA_SUFFIXES = {".md", ".rst", ".pdf", ".png", ".jpg", ".py", ".pyc", ".pl", ".sh", ".ipynb"}
NON_DATA_SUFFIXES |= {".yaml", ".yml", ".toml", ".conf", ".log"}
"""Documentation, code and configuration, which are ignored without a warning."""
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
SEMEVAL_EXTRACTS = {"test_file.txt", "test_file_clean.txt", "test_file_key.txt"}
"""Files of the SemEval release that repeat parts of TEST_FILE_FULL.TXT."""
MAX_FILE_COUNT = 200_000


class CorpusFiles(NamedTuple):
    """The files of a corpus directory, except hidden files, metadata, documentation and code."""

    splits: dict[str, list[Path]]
    """If the names distinguish no splits, all data files are `train`."""
    sole_split: str | None
    """The split that the names of all data files share, if they do."""
    unassigned: list[Path]
    """Data files that belong to no split."""
    unsupported: list[Path]
    """Files whose extension is not in `DATA_SUFFIXES`."""


def find_corpus_files(directory: Path) -> CorpusFiles:
    """Assign the files in `directory` and its subdirectories to splits.

    Raises:
        InputError: There are no data files, too many files, or one file in two formats; or a split exists
            only as a spreadsheet or an archive.
    """
    all_files = sorted(filter(_may_contain_examples, _walk_files(directory)))
    unsupported_files = [path for path in all_files if get_suffix(path) not in DATA_SUFFIXES]
    brat_texts = {path.with_suffix(".txt") for path in all_files if path.suffix == ".ann"}
    files = sorted(set(all_files).difference(unsupported_files, brat_texts))
    brat_directories = {path.parent for path in brat_texts}
    extracts = SEMEVAL_EXTRACTS if any(path.name.lower() == "test_file_full.txt" for path in files) else ()
    groups: dict[str | None, list[Path]] = {}
    for path in files:
        if (
            path.parent not in brat_directories or path.suffix == ".ann"
        ) and path.name.lower() not in extracts:
            groups.setdefault(_infer_split(path.relative_to(directory)), []).append(path)
    for path in unsupported_files:
        if not groups or _infer_split(path.relative_to(directory)) not in (None, *groups):
            reject_convertible_file(path)
    if not groups:
        raise InputError(f"{directory}: contains no data files ({', '.join(sorted(DATA_SUFFIXES))})")
    sole_split = None
    if len(groups) == 1:
        sole_split, paths = groups.popitem()
        groups = {"train": paths}
    splits = {split: groups[split] for split in SPLIT_PATTERNS if split in groups}
    for paths in splits.values():
        _reject_duplicates(paths)
    return CorpusFiles(splits, sole_split, sorted(set(files).difference(*splits.values())), unsupported_files)


def _infer_split(relative_path: Path) -> str | None:
    """Return the split of the outermost path component that names exactly one.

    The name of a brat document is ignored unless it is a single word, because it is a title.
    """
    is_title = relative_path.suffix == ".ann" and not relative_path.stem.isalpha()
    candidates = map(find_split_names, relative_path.parts[:-1] if is_title else relative_path.parts)
    return next((splits[0] for splits in candidates if len(splits) == 1), None)


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files that are not hidden. Follows symbolic links, and visits each directory once."""
    root = directory.resolve()
    visited: set[Path] = set()
    entry_count = 0
    for parent, subdirectories, file_names in directory.walk(follow_symlinks=True):
        target = parent.resolve()
        # A link into the corpus or to one of its ancestors would repeat files under another path.
        is_alias = target != root / parent.relative_to(directory) and target.is_relative_to(root)
        if target in visited or target in root.parents or is_alias:
            subdirectories.clear()
            continue
        visited.add(target)
        entry_count += len(subdirectories) + len(file_names)
        if entry_count > MAX_FILE_COUNT:
            raise InputError(
                f"{directory}: exceeds the limit of {MAX_FILE_COUNT:,} files; pass only the corpus directory"
            )
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(HIDDEN_PREFIXES))
        yield from (parent / name for name in file_names if not name.startswith(HIDDEN_PREFIXES))


def _may_contain_examples(path: Path) -> bool:
    if get_suffix(path) in NON_DATA_SUFFIXES or METADATA_FILE.search(path.name):
        return False
    return not DOCUMENTATION_FILE.search(path.name) or bool(find_split_names(path.name))


def _reject_duplicates(paths: Iterable[Path]) -> None:
    paths_by_stem: dict[Path, Path] = {}
    for path in paths:
        stem = path.with_name(path.name.removesuffix(".gz")).with_suffix("")
        if (duplicate := paths_by_stem.setdefault(stem, path)) != path:
            raise InputError(
                f"{duplicate} and {path.name} appear to be one file in two formats; "
                "move one out of the directory"
            )


def read_label_names(directory: Path) -> dict[str, str]:
    """Return the names of labels such as P177, from FewRel's `pid2name.json` in `directory` if it exists."""
    path = directory / "pid2name.json"
    entries = (entry for row in read_rows(path) for entry in row.values.items()) if path.is_file() else ()
    return {label: str(name[0] if isinstance(name, list) else name) for label, name in entries if name}
