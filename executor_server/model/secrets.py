"""The server's secrets: reading them, and keeping them out of what goes back to a caller."""

import codecs
import json
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from pathlib import Path
from urllib.parse import quote, quote_plus

from toolcell import FailedPreconditionError

from ..config.documents import read_text

_MARK = "***"
_MAX_SIZE = 16_384
_MIN_FRAGMENT = 4
_MIN_LINE = 16
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')


def read_secrets(names: Iterable[str], folder: Path | None) -> dict[str, str]:
    """Read for each call, so that a new value in a file needs no restart."""
    return {name: _read(name, folder) for name in names}


def _read(name: str, folder: Path | None) -> str:
    value = os.environ.get(name)
    path = os.environ.get(f"{name}_FILE") or (folder and folder / name)
    if not value and path and os.path.isfile(path):
        try:
            value = read_text(Path(path)).removeprefix("\ufeff").rstrip("\r\n")
        except ValueError as error:
            raise FailedPreconditionError(f'cannot read the secret "{name}": {error}') from None
    if not value:
        raise FailedPreconditionError(
            f'the server has no secret "{name}". Give it the variable {name} or {name}_FILE, or a '
            "file of that name in the folder that the setting `secrets` names."
        )
    if len(value) > _MAX_SIZE or re.search("[\0\ud800-\udfff]", value):
        raise FailedPreconditionError(
            f'the secret "{name}" must be text of up to {_MAX_SIZE:,} characters, with no NUL.'
        )
    return value


class Mask:
    """Hides secrets as programs print them by accident: plain, quoted, or in a URL."""

    def __init__(self, secrets: Iterable[str]) -> None:
        variants = {
            variant for secret in secrets for part in _parts(secret) for variant in _variants(part)
        }
        self._variants = sorted(variants, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._variants)) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub(_MARK, text) if self._is_in(text) else text

    def json(self, text: str) -> str:
        """The result is still JSON."""
        return _JSON_SCALAR.sub(self._scalar, text) if self._is_in(text) else text

    def file(self, content: bytes) -> bytes:
        """A change would break a binary file, so those pass as they are."""
        try:
            return self.text(content.decode()).encode() if self._variants else content
        except UnicodeDecodeError:
            return content

    async def stream(self, content: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        """Like `file`, but the size stays the same, since it has been announced."""
        decoder, held_back = codecs.getincrementaldecoder("utf-8")(), ""
        is_text = bool(self._variants)
        async for data in content:
            if is_text:
                undecoded = decoder.getstate()[0]
                try:
                    text = held_back + decoder.decode(data)
                except UnicodeDecodeError:
                    data, held_back, is_text = held_back.encode() + undecoded + data, "", False
                else:
                    end = self.safe_prefix_length(text)
                    data, held_back = self._starred(text[:end]), text[end:]
            yield data
        if is_text:
            yield self._starred(held_back) + decoder.getstate()[0]

    def _starred(self, text: str) -> bytes:
        return self._pattern.sub(lambda found: "*" * len(found[0].encode()), text).encode()

    def around_cut(self, head: str, tail: str) -> tuple[str, str]:
        """Mask both parts of a truncated log, including a secret that the cut has split."""
        safe_prefix_length = self.safe_prefix_length(head)
        if len(head) - safe_prefix_length >= _MIN_FRAGMENT:
            head = head[:safe_prefix_length] + _MARK
        split = (each for each in self._variants if tail and tail[:_MIN_FRAGMENT] in each)
        ends = (each[start:] for each in split for start in range(len(each)))
        longest = max((len(end) for end in ends if tail.startswith(end)), default=0)
        if longest >= _MIN_FRAGMENT:
            tail = _MARK + tail[longest:]
        return self.text(head), self.text(tail)

    def safe_prefix_length(self, text: str) -> int:
        """The length of the prefix that can be masked now.

        The rest may be the start of a secret.
        """
        end = len(text)
        for variant in self._variants:
            start = text.find(variant[0], max(0, len(text) - len(variant) + 1), end)
            while start >= 0 and not variant.startswith(text[start:]):
                start = text.find(variant[0], start + 1, end)
            end = end if start < 0 else start
        for match in self._pattern.finditer(text) if end < len(text) else ():
            if match.start() < end < match.end():
                return match.start()
        return end

    def _is_in(self, text: str) -> bool:
        return any(variant in text for variant in self._variants)

    def _scalar(self, match: re.Match[str]) -> str:
        token = match[0]
        if not self._is_in(token):
            return token
        plain = json.loads(token) if token.startswith('"') else token
        masked = self.text(plain)
        return token if masked == plain else json.dumps(masked)


def _parts(secret: str) -> set[str]:
    """Also mask the trimmed secret and each long line of it, since programs print those alone."""
    lines = (line.strip() for line in secret.splitlines())
    return {
        secret,
        secret.strip() or secret,
        *(line for line in lines if len(line) >= _MIN_LINE),
    }


def _variants(secret: str) -> set[str]:
    quoted = {json.dumps(secret, ensure_ascii=ascii)[1:-1] for ascii in (True, False)}
    quoted |= {each.replace("/", "\\/") for each in quoted}
    in_url = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return {secret, repr(secret)[1:-1]} | quoted | in_url


NO_MASK = Mask(())
