import re
import tomllib
from pathlib import Path

import pytest

from kernelbook.lessons.kit.catalogue import experiments
from kernelbook.runtime import gpu

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("chapters/*.ipynb"), *ROOT.glob("chapters/reference/*.md")]
GLOSSARY = ROOT / "chapters/reference/glossary.md"
TERMS = re.findall(r"^### (.+)", GLOSSARY.read_text(), re.MULTILINE)


def test_the_readmes_examples_run(capsys):
    race, sparse = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    (shown,) = re.findall(r"```text\n(.*?)```", README, re.DOTALL)
    exec(race + sparse, {})
    printed = capsys.readouterr().out
    assert "race" in printed if gpu.available() else printed == shown


def test_the_first_example_of_the_spmv_page_runs_as_it_stands(tmp_path, monkeypatch):
    page = (ROOT / "chapters/reference/spmv.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert len(names["plan"].formats) == 2
    assert names["y"] == pytest.approx(names["A"].to_scipy().sum(axis=1), abs=1e-9)


def test_the_whole_book_is_on_record_from_the_cards_that_the_readme_names():
    assert "All five claims were measured on an NVIDIA H200" in README
    on_h100 = "spmv_layouts", "spmv_sweeping", "spmv_plans"
    for name, experiment in experiments().items():
        card = "H100" if name in on_h100 else "H200"
        assert card in experiment.recorded().record.hardware, name


@pytest.mark.parametrize("target", re.findall(r"\]\((?!http)([^)#]+)", README))
def test_the_readmes_links_lead_somewhere(target):
    assert (ROOT / target).exists()


def test_every_page_is_in_the_contents():
    listed = set(re.findall(r"(?:file|root): (\S+)", (ROOT / "_toc.yml").read_text()))
    assert listed == {str(page.relative_to(ROOT).with_suffix("")) for page in PAGES}


def test_the_pins_cover_what_the_package_and_its_chapters_need():
    def names(requirements):
        return {re.match(r"[\w-]+", line)[0] for line in requirements if line and not line.startswith("#")}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pinned = names((ROOT / "requirements.txt").read_text().splitlines())
    assert names([*project["dependencies"], *extras["cuda13"], *extras["notebooks"]]) <= pinned


def test_every_link_to_the_glossary_finds_its_term():
    anchors = [re.sub(r"[^\w-]", "", term.lower().replace(" ", "-")) for term in TERMS]
    assert len(set(anchors)) == len(anchors)
    pages = "".join(path.read_text() for path in PAGES)
    assert set(re.findall(r"glossary\.md#([\w-]+)", pages)) <= set(anchors)


def test_the_book_uses_every_term_of_the_glossary(book):
    pages = (
        book.prose(path.stem) if path.suffix == ".ipynb" else path.read_text()
        for path in PAGES
        if path != GLOSSARY
    )
    text = re.sub(r"\]\([^)]*\)", "", " ".join(pages))  # an address is no use of a word
    assert [
        term for term in TERMS if not re.search(rf"\b{re.escape(term)}(e?s)?\b", text, re.IGNORECASE)
    ] == []
