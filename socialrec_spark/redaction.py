"""Keeps credentials out of logs, messages and outputs, by their shape and by their remembered values."""

import html
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|token(?![a-z])|signature|credentials?(?![a-z]|\.provider)|authorization"
    r"|(?:access|account|api|private|encryption)[._-]?key|(?<![a-z])(?:pwd|sig|sas)(?![a-z]))"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
# Connectors name their options freely, so among those a wider net is cast.
_SECRET_OPTION = re.compile(rf"{_NAME}|passw|pwd|token|key|credential|auth|jaas|ur[il]|connection", re.IGNORECASE)
_NAMES_A_COLUMN = re.compile(r"(?:partition|sort|row|record)[._-]?key|key[._-]?(?:column|field|space)", re.I)
_QUOTED = r"""(?P<quote>["'])(?P<secret>(?:\\.|(?!(?P=quote)).)+)(?P=quote)"""
_SHAPES = [
    re.compile(shape, re.IGNORECASE)
    for shape in (
        # A password may hold a slash or an @; digits and then a slash are a port.
        r"""://[^\s/:@"'<>]*:(?!\d+[/;?])(?P<secret>[^\s"<>]+)@""",
        r"""https?://(?P<secret>[^\s/:@"'<>]+)@""",
        r"jdbc:oracle:\w+:[^\s/@]+/(?P<secret>\S+)@",
        rf"""{_NAME}[\w.-]{{0,100}}["']? ?[=:] ?{_QUOTED}""",
        rf"{_NAME}[\w.-]{{0,100}}=\{{(?P<secret>(?:\}}\}}|[^}}\n])+)\}}",
        rf"""{_NAME}[\w.-]{{0,100}}=(?P<secret>[^\s&;"'<>{{][^\s&;"'<>]*)""",
        r"authorization[=:] ?(?:bearer|basic) (?P<secret>[\w.~+/=-]+)",
    )
]
_SHORTEST_REMEMBERED = 4
_SHORTEST_UNMISTAKABLE = 8
_remembered: set[str] = set()


def remember_secrets(settings: Mapping[str, Any]) -> None:
    """Have `redact` hide, wherever they turn up, the values of secret keys and the secrets within other values."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            remember_secrets(value)
        elif isinstance(value, list | tuple):
            for element in value:
                remember_secrets({key: element})
        elif value is not None:
            text = str(value)
            found = [match["secret"] for shape in _SHAPES for match in shape.finditer(text)]
            for secret in [text, *found] if _SECRET_NAME.search(str(key)) else found:
                if len(secret) >= _SHORTEST_REMEMBERED and secret.lower() not in ("true", "false"):
                    _remembered.update(_spellings(secret))


def secret_options(options: Mapping[str, Any]) -> dict[str, str]:
    """The reader options that may hold credentials."""
    return {key: str(value) for key, value in options.items() if _SECRET_OPTION.search(key)}


def remember_options(options: Mapping[str, Any]) -> None:
    """A short value that names a column is left out, or a word such as `user` would be hidden everywhere."""
    secrets = [
        value
        for key, value in secret_options(options).items()
        if len(value) >= _SHORTEST_UNMISTAKABLE or _SECRET_OPTION.search(_NAMES_A_COLUMN.sub("", key))
    ]
    remember_secrets({"options": options, "secret": secrets})


def _spellings(secret: str) -> set[str]:
    escaped = {json.dumps(secret)[1:-1], repr(secret)[1:-1], html.escape(secret)}
    return {secret, unquote(secret), quote(secret, safe=""), quote_plus(secret), *escaped}


def redact(text: str, also: Iterable[str] = ()) -> str:
    """`also` names values to hide in this text alone, however short."""
    for secret in sorted(_remembered.union(*map(_spellings, filter(None, also))), key=len, reverse=True):
        if len(secret) >= _SHORTEST_UNMISTAKABLE:
            text = text.replace(secret, MASK)
        else:  # A short one may be a part of any word or number by chance.
            text = re.sub(rf"(?<![^\W_])(?<!\d\.){re.escape(secret)}(?![^\W_])", MASK, text)
    for shape in _SHAPES:
        text = shape.sub(_masked, text)
    return text


def _masked(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start("secret")] + MASK + match.string[match.end("secret") : match.end()]


def redact_record(record: Any) -> Any:
    """A copy without secrets that strict JSON can hold: NaN and infinities become None, and other objects text."""
    if isinstance(record, Mapping):
        return {
            redact(key) if "://" in str(key) else key: (
                MASK if value is not None and _SECRET_NAME.search(str(key)) else redact_record(value)
            )
            for key, value in record.items()
        }
    if isinstance(record, list | tuple):
        return [redact_record(element) for element in record]
    if hasattr(record, "tolist"):
        return redact_record(record.tolist())
    if isinstance(record, float) and not math.isfinite(record):
        return None
    return record if record is None or isinstance(record, int | float) else redact(str(record))
