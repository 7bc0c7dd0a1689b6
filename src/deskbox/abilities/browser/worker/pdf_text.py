"""A program that prints the text of the PDF on its standard input, as one line of JSON for each page.

A small PDF can make a parser use any amount of memory or time, so this is a process of its own, with limits.
"""

import contextlib
import io
import json
import logging
import resource
import sys

import pypdf

_MAX_MEMORY = 512 << 20
_MAX_CPU_SECONDS = 30
_MAX_PAGE_CHARS = 100_000


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS, _MAX_CPU_SECONDS))
    with contextlib.suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    logging.disable()
    try:
        pages = pypdf.PdfReader(io.BytesIO(sys.stdin.buffer.read())).pages
        for page in pages:
            print(json.dumps({"pages": len(pages), "text": _text_of(page)}), flush=True)
    except pypdf.errors.FileNotDecryptedError:
        print(json.dumps({"problem": "it needs a password"}))
    except Exception:
        print(json.dumps({"problem": "it is damaged"}))


def _text_of(page: pypdf.PageObject) -> str:
    try:
        text = page.extract_text()
    except Exception:
        return "(This page is damaged or too complex to read.)"
    if len(text) > _MAX_PAGE_CHARS:
        return f"{text[:_MAX_PAGE_CHARS]}\n(The rest of this page is left out.)"
    return text.strip() or "(This page has no text. A screenshot shows it.)"


if __name__ == "__main__":
    main()
