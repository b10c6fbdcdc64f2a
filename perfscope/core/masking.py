"""Hiding the tokens and passwords on a command line, so that a run can be shared.

A secret is known by the name that it is given under, by its place in a URL or a header, or by its issuer's prefix.
Names are read as whole words, because ``--max-tokens`` and ``--tokenizer`` are what people compare runs by.
"""

import re
from collections.abc import Sequence

MASK = "***"

_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "apikey", "authtoken", "accesstoken", "hftoken")
_SECRET_WORDS = frozenset(("pass", "pwd", "auth", "authorization", "cookie", "credential", "credentials", "sig", "pat"))
_TOKENS_OF_TEXT = frozenset(
    ("bos", "eos", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end", "special", "image", "per", "max", "next")
)
_KEYS_OF_DATA = frozenset(
    ("text", "input", "output", "label", "prompt", "image", "json", "sort", "metric", "cache", "column", "data")
)

_ISSUED = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{30,}|sk-(?=[\w-]*[A-Z0-9])[\w-]{30,}|gh[pousr]_[A-Za-z0-9]{30,}"
    r"|(?:github_pat_|glpat-|xox[abprs]-|nvapi-|wandb_v1_|AIza)[\w-]{20,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_URL_USER = re.compile(r"(?<=://)(?P<user>[^\s/:@]*:)?[^\s/]+(?=@)")
_HEADER = re.compile(r"(?i)\b((?:authorization|cookie|[a-z-]{0,30}(?:api-?key|-token)): *(?:bearer |basic )?)[^'\"\n]+")
_VALUE = r"""(?P<value>"[^"]*"|'[^']*'|[^\s'"&;]+)"""
# Each of these only looks ahead at the value, which may itself hold a name: --env=HF_TOKEN=...
_NAMED_VALUES = (
    re.compile(rf"(?<![\w.-])(?P<name>[\w.-]+)=(?={_VALUE})"),
    re.compile(rf"(?<![\w.-])(?P<name>--?[\w.-]+|login) +(?!-)(?={_VALUE})"),
    re.compile(rf"""["'](?P<name>[\w.-]+)["'] *: *(?={_VALUE})"""),
)
_OPTION = re.compile(r"--?[\w.-]+|login")
_ASSIGNMENT = re.compile(r"(?P<name>[\w.+-]+)=(?P<value>.+)", re.DOTALL)


def mask_command(command: Sequence[str]) -> tuple[str, ...]:
    """The command with `MASK` in place of each secret. Masking twice changes nothing more."""
    return tuple(_mask_argument(before, word) for before, word in zip(("", *command), command, strict=False))


def _mask_argument(before: str, word: str) -> str:
    if _OPTION.fullmatch(before) and not word.startswith("--") and _is_secret(before, word):
        return MASK
    if before in ("-u", "--user") and ":" in word and not word.replace(":", "").isdecimal():
        return f"{word.partition(':')[0]}:{MASK}"
    is_script = re.fullmatch(r"-[a-z]*c", before) is not None
    assignment = None if is_script else _ASSIGNMENT.fullmatch(word)
    if assignment and _is_secret(assignment["name"], assignment["value"]):
        return f"{assignment['name']}={MASK}"
    return _mask_text(word)


def _mask_text(text: str) -> str:
    """Mask inside one argument, which may be a URL, a header, JSON or a whole shell script."""
    text = _ISSUED.sub(MASK, text)
    text = _URL_USER.sub(lambda found: f"{found['user'] or ''}{MASK}", text)
    text = _HEADER.sub(rf"\1{MASK}", text)
    for pattern in _NAMED_VALUES:
        text = _mask_named_values(pattern, text)
    return text


def _mask_named_values(pattern: re.Pattern[str], text: str) -> str:
    pieces, copied_to = [], 0
    for found in pattern.finditer(text):
        start, end = found.span("value")
        if text[start] in "'\"":
            start, end = start + 1, end - 1
        if start >= copied_to and _is_secret(found["name"], text[start:end]):
            pieces += [text[copied_to:start], MASK]
            copied_to = end
    return "".join(pieces) + text[copied_to:]


def _is_secret(name: str, value: str) -> bool:
    """Whether ``value`` is a secret, going by the option, variable or key that it is given under."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if not words or value.lower() in ("", "true", "false", "none"):
        return False
    qualifier, last = ("", *words)[-2:]
    if last == "login":
        # As in `wandb login KEY`.
        return re.fullmatch(r"[\w-]{32,}", value) is not None
    if last == "token":
        return qualifier not in _TOKENS_OF_TEXT
    if last == "key":
        return qualifier not in _KEYS_OF_DATA
    return last in _SECRET_WORDS or last.endswith(_SECRET_ENDINGS)
