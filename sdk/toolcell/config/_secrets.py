"""Secrets in a configuration file, in libsodium's secret box."""

import base64
import os
from typing import Any

from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._utils.extras import require

KEY_VARIABLE = "TOOLCELL_ENCRYPTION_KEY"
ENCRYPTED_MARKER = "encrypted:"

_PREFIX = f"{ENCRYPTED_MARKER}v1:"
_KEY_BYTES = 32
_MAKE_ONE = "Make one with `python -m toolcell.config key`."


class PlaintextSecretWarning(UserWarning):
    """A configuration file holds a secret that anyone who reads the file can use."""


def new_key() -> str:
    """A value for TOOLCELL_ENCRYPTION_KEY."""
    return os.urandom(_KEY_BYTES).hex()


def encrypt(secret: str) -> str:
    """The text to put in the file. The key is TOOLCELL_ENCRYPTION_KEY."""
    if not isinstance(secret, str) or not secret:
        raise InvalidArgumentError("the secret to encrypt must be some text.")
    return _PREFIX + base64.urlsafe_b64encode(_box().encrypt(secret.encode())).decode()


def decrypt(value: str) -> str:
    if not value.startswith(_PREFIX):
        raise InvalidArgumentError(
            "it is encrypted in a format that this toolcell does not read. Upgrade toolcell."
        )
    box = _box()
    from nacl.exceptions import CryptoError

    try:
        return str(box.decrypt(base64.urlsafe_b64decode(value.removeprefix(_PREFIX))).decode())
    except (CryptoError, ValueError):
        raise InvalidArgumentError(
            f"it cannot be decrypted: {KEY_VARIABLE} is the wrong key, or the value is damaged."
        ) from None


def _box() -> Any:
    library = require("nacl.secret", "secrets", "an encrypted secret")
    if not (written := os.environ.get(KEY_VARIABLE, "").strip()):
        raise FailedPreconditionError(
            f"{KEY_VARIABLE} must hold the key, and is not set. {_MAKE_ONE}"
        )
    try:
        return library.SecretBox(bytes.fromhex(written))
    except ValueError:
        raise InvalidArgumentError(
            f"{KEY_VARIABLE} must be {2 * _KEY_BYTES} hexadecimal digits. {_MAKE_ONE}"
        ) from None
