"""Showing text that a user supplied, so that it stays text."""

import re

# Control characters, which a terminal obeys, and lone surrogates, which cannot be encoded.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """The text with each control character, except those in `keep`, spelled as an escape."""
    return _CONTROLS.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)
