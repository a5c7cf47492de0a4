"""Removes the credentials of URIs from text before it is stored or logged."""

import re
from urllib.parse import urlsplit

_URI_BODY = re.compile(r"(?<=://)\S+")
_SECRET_PARAMETER = re.compile(r"(?i)(?<=[?&])[\w-]*(secret|token|password|pwd|key|sig)[\w-]*=[^&\s]*&?")


def redact_credentials(text: str) -> str:
    """Returns `text` without the user, the password and the secret query parameters of any URI in it."""
    return _SECRET_PARAMETER.sub("", _URI_BODY.sub(lambda match: _remove_user_info(match[0]), text))


def _remove_user_info(body: str) -> str:
    """Returns the part of a URI after "://", without the user and the password."""
    try:
        authority = urlsplit(f"//{body}").netloc
    except ValueError:  # a bracket in the password
        authority = body
    if ":" in authority:
        # An unescaped "/", "?" or "#" in a password ends the authority early. The last "@" is never early.
        return body.rpartition("@")[2]
    return body.removeprefix(f"{authority.rpartition('@')[0]}@")
