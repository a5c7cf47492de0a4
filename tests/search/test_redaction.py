import pytest

from knntune.trainables.redaction import redact_credentials


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see https://me:p@ss@host/a now", "see https://host/a now"),
        ("https://token@host", "https://host"),
        ("https://me@example.org:hunter2@host:5000/a", "https://host:5000/a"),
        ("https://me@example.org:hun/ter2@host/a", "https://host/a"),
        ("https://me:hu@n/ter2@host/a", "https://host/a"),
        ("https://me:hu@n?ter2@host/a", "https://host/a"),
        ("https://me:12/34@host/a", "https://host/a"),
        ("https://me:/hunter2@host/a", "https://host/a"),
        ("https://me:hun[ter#2@host/a", "https://host/a"),
        ("https://me:hunter2@[::1]:5000", "https://[::1]:5000"),
        ("s3://KEY:se/cr+et@bucket/a?region=x", "s3://bucket/a?region=x"),
        ("postgresql://host/db?password=x&user=y", "postgresql://host/db?user=y"),
        ("postgresql://host/db?user=me@example.org", "postgresql://host/db?user=me@example.org"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
        ("http://host:5000/a", "http://host:5000/a"),
    ],
)
def test_redaction_removes_credentials(text, expected):
    assert redact_credentials(text) == expected
