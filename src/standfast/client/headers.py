"""The headers that say who we are."""

import base64
import re
from urllib.parse import quote

from standfast.client.auth import Headers
from standfast.client.kubeconfig import User
from standfast.support.errors import UsageError
from standfast.support.redaction import note_secret


def bearer(token: str, origin: str) -> Headers:
    token = token.strip()
    note_secret(token)
    if not token:
        raise UsageError(f"{origin} is empty.")
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{origin} holds a space, a line break or a character outside ASCII. No token does.")
    return (("Authorization", f"Bearer {token}"),)


def basic(username: str, password: str) -> Headers:
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    note_secret(password)
    note_secret(encoded)
    return (("Authorization", f"Basic {encoded}"),)


def impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ()]
    if user.as_user:
        headers.insert(0, ("Impersonate-User", user.as_user))
    elif headers:
        raise UsageError("as-uid, as-groups and as-user-extra need a user to impersonate. Set `as`.")
    for name, value in headers:
        if re.search(r"[\x00-\x1f\x7f]", value):
            raise UsageError(f"The value for {name} holds a line break or a control character. Remove it.")
    return tuple(headers)
