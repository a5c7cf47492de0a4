import pytest

from knntune.results.report.page import write_report
from tests.results.runs import make_search, make_study


@pytest.fixture(scope="session")
def study_run(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("runs") / "study")


@pytest.fixture(scope="session")
def search_run(tmp_path_factory):
    return make_search(tmp_path_factory.mktemp("runs") / "search", fractions=(0.05, 1.0))


@pytest.fixture(scope="session")
def study_page(study_run):
    return write_report(study_run, study_run.directory / "report")


@pytest.fixture(scope="session")
def search_page(search_run):
    return write_report(search_run, search_run.directory / "report")
