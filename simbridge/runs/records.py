"""Reads the records in a run's metrics.jsonl, and cuts the file back when the run resumes from an earlier point."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from simbridge.core.errors import RunError

log = logging.getLogger("simbridge.runs")


def read_records(file: Path) -> list[dict[str, Any]]:
    """Returns the records in the file. Lines that are cut off or damaged are left out."""
    try:
        lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    except OSError as error:
        raise RunError(f"Cannot read {file}: {error.strerror}.") from None
    records = {number: _record_in(line) for number, line in enumerate(lines, 1) if line.strip()}
    if damaged := [number for number, record in records.items() if not record and lines[number - 1].endswith(b"\n")]:
        more = f", and {len(damaged) - 1} more" * (len(damaged) > 1)
        log.warning("Line %d of %s is damaged and is left out%s.", damaged[0], file, more)
    return [record for record in records.values() if record]


def set_records_aside(file: Path, kept_records: int | None) -> None:
    """Moves all that follows that many whole records to metrics.set-aside.jsonl. None keeps every whole record."""
    with file.open("ab+") as metrics:
        metrics.seek(0)
        lines = metrics.readlines()
        ends = [number for number, line in enumerate(lines, 1) if line.endswith(b"\n") and _record_in(line)]
        kept_lines = max(ends[:kept_records], default=0)
        if later_lines := b"".join(lines[kept_lines:]).strip():
            with file.with_name("metrics.set-aside.jsonl").open("ab") as aside:
                aside.write(later_lines + b"\n")
        metrics.truncate(sum(map(len, lines[:kept_lines])))


def _record_in(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        record = json.loads(line)
        if isinstance(record, dict) and isinstance(record.get("steps"), int):
            return record
    return None
