"""One process's report on its peaks: a line with the format's number, then gzip of one JSON object."""

import json
import zlib
from dataclasses import replace

from letgo._formats.atomic import write_atomically
from letgo._formats.capture_file import GZIP, MAX_BYTES, unpack
from letgo._formats.records import MismatchError, from_plain, to_plain
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.peak import Peak
from letgo._model.report import Report

FORMAT = 1
MAGIC, SUFFIX = b"letgo peak ", ".peak"


def write_report(report: Report, path: str) -> None:
    # A line of source may have a string in it, so only its place is kept.
    findings = (replace(one, culprits=tuple(replace(c, source="") for c in one.culprits)) for one in report.findings)
    bare = replace(report, findings=tuple(findings), peaks=tuple(replace(peak, source="") for peak in report.peaks))
    text = json.dumps(to_plain(bare), separators=(",", ":"))
    write_atomically(path, b"%s%d\n%s" % (MAGIC, FORMAT, zlib.compress(text.encode(), 3, GZIP)))


def read_report(path: str) -> Report:
    try:
        with open(path, "rb") as file:
            header, packed = file.readline(64), file.read(MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    number = header.removeprefix(MAGIC).strip()
    if not header.startswith(MAGIC) or not number.isdigit():
        raise ForeignFileError(f"{path} is not a record of `letgo peak`")
    if int(number) > FORMAT:
        raise InputError(f"{path} is from a newer letgo (format {int(number)}; this one reads {FORMAT}): upgrade letgo")
    try:
        report: Report = from_plain(Report, json.loads(unpack(packed, path)), "report")
        if not report.processes or not all(map(_is_whole, report.peaks)):
            raise MismatchError("its parts do not agree")
    except InputError:
        raise
    except (ValueError, RecursionError, zlib.error) as error:
        cause = error if isinstance(error, MismatchError) else "its contents cannot be unpacked"
        raise InputError(f"{path} is damaged: {cause}") from None
    return report


def _is_whole(peak: Peak) -> bool:
    if (picture := peak.picture) is None:
        return peak.size > 0
    rows = (*(band.values for band in picture.bands), *picture.wasted, picture.after, picture.places)
    agrees = len(picture.wasted) == len(picture.bands) and all(len(row) == len(picture.positions) for row in rows)
    return peak.size > 0 and agrees and 0 <= picture.top < len(picture.positions)
