"""Renders a table as CSV, Markdown or LaTeX, and escapes text from the user's data in each format."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from ..formatting import format_single_line
from ..tables import Field, NumericField, Table

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After the \\ that ends a row, these would be parsed as its optional argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def find_numeric_columns(table: Table) -> list[bool]:
    """Return, for each column of `table`, whether it contains numbers."""
    return [any(not isinstance(row[index], str) for row in table.rows) for index in range(len(table.columns))]


def sanitize_file_name(name: str) -> str:
    """Replace the characters of `name` that are unsafe in a file name, and limit its length."""
    return re.sub(r"[^\w.+-]", "_", name)[:120]


def _get_header_and_rows(table: Table) -> list[list[Field]]:
    return [list(table.columns), *table.rows]


def _escape_formula(field: Field) -> Field:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(field, str) and re.match(r"\s*[=+\-@]|[\t\r]", field)
    return f"'{field}" if is_formula else field


def _format_csv_field(field: Field, suffix: str) -> Field:
    if isinstance(field, NumericField):
        return f"{field.values[suffix]:.10g}" if suffix in field.values else ""
    return "" if suffix else _escape_formula(field)


def render_csv(table: Table) -> str:
    """Render `table` unrounded, with separate columns for standard deviations and interval bounds."""
    output_columns = []
    for index, column in enumerate(zip(*_get_header_and_rows(table), strict=True)):
        suffixes = [suffix for field in column if isinstance(field, NumericField) for suffix in field.values]
        output_columns += [(index, suffix) for suffix in dict.fromkeys(suffixes or [""])]
    writer = csv.writer(buffer := io.StringIO())
    writer.writerow(_escape_formula(table.columns[index] + suffix) for index, suffix in output_columns)
    for row in table.rows:
        writer.writerow(_format_csv_field(row[index], suffix) for index, suffix in output_columns)
    return buffer.getvalue()


def _escape_markdown(field: Field) -> str:
    text = format_single_line(field)
    if isinstance(field, NumericField):
        return text
    text = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def render_markdown(table: Table) -> str:
    """Render `table` as a Markdown section: title, table and note."""
    alignments = ["---:" if is_numeric else "---" for is_numeric in find_numeric_columns(table)]
    header, *rows = (list(map(_escape_markdown, row)) for row in _get_header_and_rows(table))
    lines = [f"| {' | '.join(row)} |" for row in (header, alignments, *rows)]
    title, note = _escape_markdown(table.title), _escape_markdown(table.note)
    return "\n".join([f"## {title}", "", *lines, "", note]).rstrip() + "\n"


def _escape_latex(field: Field) -> str:
    text = format_single_line(field).translate(_LATEX_ESCAPES)
    return re.sub(r"(?<!-)-(?!-)", "$-$", text) if isinstance(field, NumericField) else text


def render_latex(table: Table) -> str:
    """Render `table` as a LaTeX float that requires the booktabs package."""
    header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in _get_header_and_rows(table))
    alignments = "".join("r" if is_numeric else "l" for is_numeric in find_numeric_columns(table))
    caption = _escape_latex(f"{table.title}. {table.note}".strip())
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\begin{{tabular}}{{{alignments}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            rf"\caption{{{caption}}}",
            r"\end{table}",
            "",
        ]
    )


RENDERERS = {"csv": render_csv, "md": render_markdown, "tex": render_latex}


def write_tables(
    tables: Iterable[Table], output_directory: Path, extensions: Iterable[str] = RENDERERS
) -> None:
    """Write `tables` to `output_directory`, one file for each of `extensions`, the keys of `RENDERERS`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for table in tables:
        for extension in extensions:
            path = output_directory / f"{sanitize_file_name(table.name)}.{extension}"
            path.write_text(RENDERERS[extension](table), encoding="utf-8", errors="replace", newline="")
