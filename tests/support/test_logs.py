import base64
import json
import logging

import pytest

from standfast.kinds.core_v1 import Secret
from standfast.support.logs import JsonFormatter, TextFormatter

PASSWORD = 'p4ss"w\\ord-é'


def record(message, *arguments, **extra):
    return logging.makeLogRecord(
        {"msg": message, "args": arguments, "levelname": "INFO", "name": "x", **extra}
    )


@pytest.mark.parametrize("formatter", [JsonFormatter(), TextFormatter()])
def test_a_secrets_data_is_struck_however_it_is_spelled(formatter):
    secret = Secret(data={"password": PASSWORD.encode()})
    encoded = base64.b64encode(PASSWORD.encode()).decode()
    error = ValueError(PASSWORD)
    for each in (
        record("%s %s %r %s %s", secret, secret.data, PASSWORD, PASSWORD, encoded),
        record("failed", exc_info=(ValueError, error, None), detail=secret.data),
        record("too few %d", PASSWORD, 2),
    ):
        line = formatter.format(each)
        assert "p4ss" not in line
        assert encoded not in line
        assert "[redacted]" in line


def test_users_text_cannot_forge_a_line_or_steer_the_terminal():
    subject = {"kind": "Widget", "namespace": "shop", "name": "one"}
    forged = record("%s", "a\n12:00 error \x1b[2J\udc80", subject=subject)
    assert TextFormatter().format(forged).endswith(r"info    Widget shop/one: a\n12:00 error \x1b[2J?")
    line = JsonFormatter().format(forged)
    assert "\n" not in line
    assert json.loads(line).items() >= subject.items()
