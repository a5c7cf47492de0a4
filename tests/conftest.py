import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.tiny import write_corpus, write_models, write_space

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("KNNTUNE_CORPORA"):
        pytest.skip("needs real corpora: set KNNTUNE_CORPORA to their directory")
    return Path(os.environ["KNNTUNE_CORPORA"]).resolve()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Directories of tiny random models: `.generator` and `.retriever`."""
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def space(tmp_path_factory, tiny, corpus):
    """A space file whose trials take about a second."""
    return write_space(tmp_path_factory.mktemp("space") / "space.yaml", tiny, corpus)
