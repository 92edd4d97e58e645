"""CSV files, as spreadsheets save them and as spreadsheets open them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_lesionseg.errors import InputError, reading

TABLE_SUFFIXES = (".csv", ".tsv")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] | None = None) -> list[dict[str, str]]:
    """The rows under the header that names the ``required`` columns, by lower-case column name.

    Args:
        required: the columns that every row must fill.
        optional: the other columns that have a meaning. If they are given, all the rest keep their spelling.
    """

    def column(name: str) -> str:
        return name.lower() if optional is None or name.lower() in (*required, *optional) else name

    with reading(path, "a table"):
        text = _text_of(path)
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = ([_as_text(cell) for cell in row] for row in reader)
            header = next((names for row in rows if set(required) <= set(names := list(map(column, row)))), None)
            if header is None:
                continue
            if repeated := {name for name in header if name and header.count(name) > 1}:
                raise InputError(f"{path}: the column {repeated.pop()!r} appears twice.")
            table: list[dict[str, str]] = []
            for row in rows:
                if not any(row) or list(map(column, row)) == header:
                    continue
                record = dict(zip(header, row + [""] * len(header), strict=False))
                if any(row[len(header) :]):
                    raise InputError(f"{path}: line {reader.line_num} has more cells than the header. Quote its text.")
                if empty := [name for name in required if not record[name]]:
                    raise InputError(f"{path}: line {reader.line_num} has no {empty[0]!r}.")
                table.append(record)
            return table
    raise InputError(f"{path}: no line names the columns {', '.join(required)}. Save a table with them as CSV UTF-8.")


def listed_path(table: Path, cell: str) -> Path:
    """The path in a table's cell, which is relative to the table and may be written as Windows writes it."""
    as_written = table.parent / cell
    return as_written if as_written.exists() else table.parent / cell.strip('"').replace("\\", "/")


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path}: it is not UTF-8 text. Save it again as "CSV UTF-8" in Excel, or with the character set '
            "UTF-8 in another program."
        ) from error


def encode_table(rows: Sequence[Mapping[str, object]]) -> bytes:
    """Rows as CSV in which no text becomes a spreadsheet's formula. None and missing cells are empty."""
    text = io.StringIO()
    columns = list({name: None for row in sorted(rows, key=len, reverse=True) for name in row})
    writer = csv.writer(text)
    writer.writerow(map(_as_cell, columns))
    writer.writerows([_as_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode(errors="replace")


def _as_cell(value: object) -> object:
    if isinstance(value, str) and not _NUMBER.fullmatch(value) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _as_text(cell: str) -> str:
    """A cell without the space around it, and without the apostrophe that kept it from being a formula."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
