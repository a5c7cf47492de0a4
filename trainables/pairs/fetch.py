"""Fetches the records' reference lists into a file, which is also the cache that makes it resumable."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...spaces.errors import InputError
from .papers import Paper, parse_identifier
from .records import Record
from .semantic_scholar import ReferencesUnavailableError, SemanticScholarClient

Entry = dict[str, Any]
"""`id`, `paper` and `references`. If `references` is null, `unknown` has the reason."""


def fetch_reference_lists(
    records: Sequence[Record], output_file: Path, client: SemanticScholarClient, retry: bool = False
) -> Iterator[Entry]:
    """Yield the entry of each of `records` after it is written to `output_file`.

    `client` is queried only for records that the file lacks and, with `retry`, for its unknown entries.

    Raises:
        InputError: `output_file` has other content or cannot be written, or the API key is rejected.
        RunError: The service is unavailable or sends an invalid response.
    """
    try:
        entries = [
            entry for entry in _read_entries(output_file) if not (retry and entry["references"] is None)
        ]
        output_file.parent.mkdir(parents=True, exist_ok=True)
        temporary_file = output_file.with_name(f".{output_file.name}.tmp")
        temporary_file.write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")
        temporary_file.replace(output_file)
    except OSError as error:
        raise InputError(f"{output_file}: cannot be written: {error.strerror}") from None
    entries_by_id = {str(entry["id"]): entry for entry in entries}
    entries_by_paper = {entry["paper"]: entry for entry in entries if entry.get("paper")}
    with output_file.open("a", encoding="utf-8") as stream:
        for record in records:
            if record.id not in entries_by_id:
                paper = _get_paper(record)
                entry = entries_by_paper.get(paper and paper.key) or _request_entry(paper, client)
                entries_by_paper[entry["paper"]] = entry
                entries_by_id[record.id] = {"id": record.id} | {
                    key: entry[key] for key in entry if key != "id"
                }
                print(json.dumps(entries_by_id[record.id]), file=stream, flush=True)
            yield entries_by_id[record.id]


def _get_paper(record: Record) -> Paper | None:
    """Return the record's paper, which is the record itself if it has none and its id is a paper's id."""
    identifier = parse_identifier(record.id)
    return record.paper or (Paper(record.id, identifier, None) if identifier else None)


def _read_entries(file: Path) -> list[Entry]:
    """Read the entries of an earlier invocation, ignoring a last line that was only partly written."""
    entries = []
    for line_number, line in enumerate(
        file.read_bytes().splitlines(keepends=True) if file.exists() else (), 1
    ):
        try:
            entry = json.loads(line)
        except ValueError:
            if not line.endswith(b"\n") and b'{"id": '.startswith(line[:7]):
                continue
            entry = None
        if not isinstance(entry, dict) or not {"id", "references"} <= entry.keys():
            raise InputError(
                f"{file}, line {line_number}: not a list of references; choose another file for `out`",
                remedy_parameter="out",
            )
        entries.append(entry)
    return entries


def _request_entry(paper: Paper | None, client: SemanticScholarClient) -> Entry:
    if paper is None:
        return {"paper": None, "references": None, "unknown": "no paper is named"}
    try:
        return {"paper": paper.key, "references": client.fetch_references(paper)}
    except ReferencesUnavailableError as error:
        return {"paper": paper.key, "references": None, "unknown": str(error)}
