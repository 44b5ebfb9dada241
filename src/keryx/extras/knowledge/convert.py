"""Converting HTML, PDF and DOCX to text. The parsers run in a child process, so a crash stops nothing else."""

import importlib.util
import io
import logging
import multiprocessing
import os
import warnings
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from keryx.core.errors import InvalidInput, Unavailable

_BY_MARKITDOWN = {".html": "HtmlConverter", ".htm": "HtmlConverter", ".docx": "DocxConverter"}
CONVERTED = {".pdf", *_BY_MARKITDOWN}
SECONDS = 120


class Converter:
    def __init__(self) -> None:
        self._child: tuple[BaseProcess, Connection] | None = None

    def markdown_of(self, suffix: str, content: bytes) -> str:
        if importlib.util.find_spec("markitdown") is None:
            raise Unavailable(f"a {suffix} file needs Keryx's `knowledge` extra")
        pipe = self._pipe()
        try:
            pipe.send((suffix, content))
            if not pipe.poll(SECONDS):
                raise TimeoutError
            text, problem = pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise InvalidInput(f"its parser crashed, or took more than {SECONDS} s") from None
        if problem:
            raise InvalidInput(f"not a readable {suffix} file: {problem}")
        return str(text)

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[0].join()
            self._child[1].close()
        self._child = None

    def _pipe(self) -> Connection:
        if self._child is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            (process := context.Process(target=_serve, args=(theirs,), daemon=True)).start()
            theirs.close()
            self._child = process, ours
        return self._child[1]


def _serve(pipe: Connection) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # MarkItDown loads ONNX Runtime
    logging.disable()
    warnings.simplefilter("ignore")
    while True:
        try:
            suffix, content = pipe.recv()
        except (EOFError, KeyboardInterrupt):
            return
        try:
            pipe.send((_text_of(suffix, io.BytesIO(content)), None))
        except Exception as error:
            pipe.send(("", " ".join(str(error).split())[:200] or type(error).__name__))


def _text_of(suffix: str, file: io.BytesIO) -> str:
    if suffix == ".pdf":  # by MarkItDown's parser for prose: its way with tables joins TeX's words and drops the pages
        from pdfminer.high_level import extract_text

        return extract_text(file)
    from markitdown import StreamInfo, converters

    converter = getattr(converters, _BY_MARKITDOWN[suffix])()  # its own choice would index a broken file as plain text
    return str(converter.convert(file, StreamInfo(extension=suffix)).markdown)
