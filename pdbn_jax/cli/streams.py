"""Standard streams whose failure does not abort a command."""

import io
import os
from pathlib import Path
from typing import TextIO


class GuardedStream(io.TextIOWrapper):
    """A text stream that records the first OSError of a write in `write_error`, and does not raise it."""

    write_error: OSError | None = None

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except OSError as error:
            self.write_error = self.write_error or error
            return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self.write_error = self.write_error or error


def guard_stream(stream: TextIO | None) -> GuardedStream:
    """Wrap sys.stdout or sys.stderr, which is None if it was closed. Unencodable characters are escaped."""
    if stream is None:
        return GuardedStream(Path(os.devnull).open("wb"), "utf-8", "backslashreplace")
    return GuardedStream(stream.buffer, stream.encoding, "backslashreplace", line_buffering=True)
