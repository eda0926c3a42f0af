import json
import logging
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from socialrec_spark import redaction
from socialrec_spark.cli.logs import configure_logging
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.redaction import redact, redact_record, remember_secrets


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("s3a://key:%s@bucket/path", "a/b+c@d"),
        ("https://%s@host/repo", "abc123"),
        ("https://host/x?X-Amz-Signature=%s&part=2", "0af3"),
        ("wasbs://box@host/x?sv=1&sig=%s", "a%2Fb"),
        ("https://host/x?access_token=%s", "a.b"),
        ("jdbc:postgresql://db:5432/shop?user=me&password=%s&ssl=true", "p@ss"),
        ("jdbc:sqlserver://db;user=me;Password={%s};encrypt=true", "a;b}}c"),
        ("jdbc:oracle:thin:me/%s@db:1521:shop", "tiger"),
        ("--conf spark.hadoop.fs.s3a.secret.key=%s next", "a/b"),
        ("fs.azure.account.key.box.example=%s", "ab=="),
        ("{'password': '%s', 'user': 'me'}", "two words"),
        ('password = "%s"', r"a\"b"),
        ("Authorization: Bearer %s", "a.b-c"),
    ],
)
def test_secrets_are_known_by_their_shape(template, secret):
    assert redact(template % secret) == template % "***"


@pytest.mark.parametrize(
    "text",
    [
        "hdfs://namenode:8020/home/me@example.org/ratings",
        "abfss://box@account.example/x",
        "rank=10 sigma=0.5 design=a tokens=4 maxRmse=1.0",
        "fs.s3a.aws.credentials.provider=org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "RMSE 0.1234 on 512345 rows is true",
    ],
)
def test_other_text_is_left_alone(text):
    remember_secrets({"password": "1234", "spark.authenticate.secret.enabled": "true", "user": "rank"})
    assert redact(text) == text


@given(st.text(st.characters(min_codepoint=32, max_codepoint=300, exclude_characters="*"), min_size=8))
def test_a_remembered_secret_is_hidden_however_it_is_escaped(secret):
    redaction._remembered.clear()
    remember_secrets({"options": {"password": secret}})
    for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1]):
        assert redact(f"\n{spelling}\n") == "\n***\n"


def test_records_keep_their_shape():
    remember_secrets({"inputs": ["jdbc:x://db?password=hunter2"]})
    record = {"options": {"password": 12, "user": "me"}, "said": ("hunter2!",), "rmse": np.float32(0.5), "n": 3}
    expected = {"options": {"password": "***", "user": "me"}, "said": ["***!"], "rmse": 0.5, "n": 3}
    assert json.loads(json.dumps(redact_record(record))) == expected


@pytest.mark.parametrize("format", ["text", "json"])
def test_logs_hide_secrets_in_messages_and_tracebacks(capsys, monkeypatch, format):
    logger = logging.getLogger("socialrec_spark")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    configure_logging(format)
    configure_logging(format)
    secret = 'hun"ter2'
    remember_secrets({"spark.ssl.keyPassword": secret})
    try:
        raise ValueError(f"refused {secret}")
    except ValueError:
        logger.getChild("stage").exception("Reading %s", "ftp://me:ter2x@host")
    logged = capsys.readouterr().err
    assert "ter2" not in logged
    assert logged.count("ftp://me:***@host") == logged.count("ValueError: refused ***") == 1
    if format == "json":
        assert set(json.loads(logged)) == {"time", "level", "logger", "message", "traceback"}


def test_reader_options_are_hidden_from_the_moment_that_they_are_read():
    settings = InputSettings(ratingsOptions={"password": "x1", "partitionKey": "user", "authKey": "tiger"})
    assert redact("user x1 sent tiger") == "user x1 sent ***"
    assert settings.redact("x1 refused for user") == "*** refused for ***"  # hidden in reader errors alone


@pytest.mark.parametrize(("key", "secret"), [("primaryKey", "tiger"), ("rowKey", "0123456789")])
def test_options_named_like_columns_may_still_hold_secrets(key, secret):
    settings = InputSettings(ratingsOptions={key: secret})
    assert redact(f"sent {secret}") == "sent ***"
    assert settings.model_dump(mode="json")["ratingsOptions"] == {key: "***"}
