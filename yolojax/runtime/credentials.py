"""Removal of credentials from the URLs in a text."""

import re

_URL = re.compile(r"(?<![a-z0-9+.-])([a-z][a-z0-9+.-]*://)(\S*)", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(r"(user|pass|pwd|token|key|secret|auth)(\w*=)[^&/;?]*", re.IGNORECASE)


def redact_url(url: str) -> str:
    """Mask the user, the password and the query of `url`, and parameters such as `password=` in its path."""
    scheme, _, remainder = url.partition("://")
    # A password as people type it may contain any of "@/?#", and a query may contain "@".
    user, at_sign, location = remainder.rpartition("@")
    if "?" in user:
        return f"{scheme}://***"
    path, separator, _ = location.partition("?")
    return f"{scheme}://{at_sign and '***@'}{_SECRET_PARAMETER.sub(r'\1\2***', path)}{separator and '?***'}"


def redact_urls(text: str) -> str:
    return _URL.sub(lambda match: redact_url(match[0]), text)
