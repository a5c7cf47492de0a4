import re
from pathlib import Path

import pytest

from knntune.trainables.relation.readers.formats import FORMATS
from tests.data.fixtures import read_corpus, read_triples, write_text

MANUAL = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"tacred-exclusive"}))
def test_documented_sample_is_parsed_as_its_format(name, tmp_path):
    section = MANUAL.split(f"### `{name}`\n")[1].split("\n##")[0]
    samples = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
    assert samples
    write_text(tmp_path / "sample.txt", "Ivo joined Tarn Labs .")
    for suffix, text in samples:
        path = write_text(tmp_path / f"sample.{suffix}", text)
        assert read_triples(path)[0] == ("Ivo", "Tarn Labs", "works_for")
        assert read_corpus(path).contents.formats == {name}
