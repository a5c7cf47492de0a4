import pytest

from knntune.spaces.relation import RelationData, RelationSettings
from knntune.trainables.relation import task
from knntune.trainables.trainer import Trainer


@pytest.fixture(scope="session")
def dataset(corpus):
    return task.read_corpus(RelationData(str(corpus))).sample(RelationData(str(corpus)))


@pytest.fixture(scope="session")
def create_trainer(tiny, dataset):
    """Returns a function that builds a trainer of tiny models in fp32, with any other settings."""

    def create(data=dataset, **overrides):
        defaults = {"k": 2, "subset_size": 10, "lora_rank": 2, "batch_size": 6, "precision": "fp32"}
        defaults |= {"device": "cpu", "warmup_steps": 2, "max_steps": 4, "eval_every": 2}
        return Trainer("relation", RelationSettings(**vars(tiny) | defaults | overrides), data)

    return create
