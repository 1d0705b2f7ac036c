"""The built-in languages."""

import enum


class ToolLanguage(enum.StrEnum):
    """Also found by alias, file extension or MIME type: `ToolLanguage(".rb")`.

    The name of a custom runtime, as plain text, works wherever one of these does.
    """

    PYTHON = "python"
    JAVASCRIPT = "javascript"
    TYPESCRIPT = "typescript"
    LUA = "lua"
    PHP = "php"
    RUBY = "ruby"
    SHELL = "shell"

    @property
    def mime_type(self) -> str:
        return _OTHER_NAMES[self].split()[0]

    @classmethod
    def _missing_(cls, value: object) -> "ToolLanguage | None":
        return _BY_NAME.get(str(value).strip().lower().removeprefix("."))


# Each entry starts with the MIME type. A test checks these against the runtimes' manifests.
_OTHER_NAMES = {
    "python": "text/x-python application/x-python application/x-python-code python3 py",
    "javascript": "text/javascript application/javascript application/x-javascript "
    "js node nodejs ecmascript mjs cjs",
    "typescript": "text/typescript application/typescript application/x-typescript ts mts cts",
    "lua": "text/x-lua application/x-lua lua5.4",
    "php": "application/x-httpd-php application/x-php application/php text/x-php text/php php8",
    "ruby": "application/x-ruby text/x-ruby application/ruby text/ruby ruby3 rb",
    "shell": "application/x-sh text/x-shellscript application/x-shellscript text/x-sh bash sh",
}
_BY_NAME = {
    name: language
    for language in ToolLanguage
    for name in (language.value, *_OTHER_NAMES[language].split())
}


def language_key(name: str) -> str:
    """The canonical name for a language's alias, file extension or MIME type."""
    plain = name.strip().lower().removeprefix(".")
    return str(_BY_NAME.get(plain, plain))
