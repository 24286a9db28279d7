"""The lines of a text file, which may be gzipped; and the limit on what any packed file may expand to."""

import gzip
import io
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from ubp_platform.errors import UbpError
from ubp_platform.sources.readers.sheet import Reading

MAX_LINE_LENGTH = 1_000_000
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 100, 10_000_000  # real exports expand some 5 to 30 times


def refuse_expansion(reading: Reading, size: int, times: int = 1) -> None:
    if size > (limit := times * max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * reading.file.stat().st_size)):
        raise UbpError(
            f"{reading.where} expands to more than {limit // 10**6:,} MB, which is the limit for a packed file of its "
            "size. If it is sound, save it as a plain CSV file."
        )


def open_text(reading: Reading) -> TextIO:
    if reading.file.suffix.lower() != ".gz":
        return reading.file.open(encoding=reading.table.encoding)
    with gzip.open(reading.file) as packed:
        while packed.read(1 << 22):
            refuse_expansion(reading, packed.tell())
    return gzip.open(reading.file, "rt", encoding=reading.table.encoding)


def lines_of(reading: Reading) -> Iterator[str]:
    return chain.from_iterable(_blocks_of_lines(reading))


def _blocks_of_lines(reading: Reading) -> Iterator[list[str]]:
    before = 0
    with open_text(reading) as text:
        while block := text.read(MAX_LINE_LENGTH) + text.readline(MAX_LINE_LENGTH + 1):
            lines = io.StringIO(block.removeprefix("\ufeff").replace("\n\ufeff", "\n")).readlines()
            before += len(lines)
            if lines and len(lines[-1]) > MAX_LINE_LENGTH:
                raise UbpError(
                    f"{reading.where}, line {before}: longer than the limit of {MAX_LINE_LENGTH:,} characters."
                )
            yield lines
