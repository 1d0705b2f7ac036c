"""`key` prints a new key. `encrypt` reads a secret from stdin, and prints it encrypted."""

import argparse
import getpass
import sys

from .._shared.errors import ToolcellError
from ._secrets import encrypt, new_key

parser = argparse.ArgumentParser("python -m toolcell.config", description=__doc__)
parser.add_argument("action", choices=["key", "encrypt"])
try:
    if parser.parse_args().action == "key":
        print(new_key())
    else:
        secret = getpass.getpass("Secret: ") if sys.stdin.isatty() else sys.stdin.read()
        print(encrypt(secret.rstrip("\r\n")))
except ToolcellError as error:
    parser.exit(2, f"{error}\n")
