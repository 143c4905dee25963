"""Arrow's CSV parser lets a stray quote swallow the rows after it. This does not."""

import codecs
import io

import pyarrow as pa

from headrace.contract.values import matches


class StrictQuotes(io.RawIOBase):
    """Passes a CSV stream on, ending in a newline. Raises `ValueError` at a quoted value that
    is never closed, or has more after its closing quote."""

    def __init__(self, stream: pa.NativeFile, delimiter: str) -> None:
        ends = rf"\x{ord(delimiter):02x}\r\n"
        opened = '"(?:[^"]|"")*'
        self._closed = f'(?:(?:{opened}"|[^"{ends}][^{ends}]*)?[{ends}])*'
        self._open = self._closed + opened
        self._stream = stream
        self._unchecked: bytes | None = None
        self._ended = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self._ended:
            return b""
        block: bytes = self._stream.read(size)
        if len(block) < size:
            block, self._ended = block + b"\n", True
        if self._unchecked is None:
            self._check(block.removeprefix(codecs.BOM_UTF8))
        else:
            self._check(self._unchecked + block)
        return block

    def _check(self, text: bytes) -> None:
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._unchecked = text[cut:]
        lines = pa.array([text[:cut]], pa.binary())
        if b'"' not in text or matches(lines, self._closed).true_count:
            return
        if self._ended or not matches(lines, self._open).true_count:
            raise ValueError("a stray quote")
        self._unchecked = b'"' + self._unchecked  # the next lines begin inside a value
