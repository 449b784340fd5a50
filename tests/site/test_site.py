"""The site's scripts and style, on a sample page, in Chromium."""

import functools
import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

ROOT = Path(__file__).parents[2]
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
HEADINGS = ["matrix", *["column"] * 9, "speed-up", *["column"] * 9]
FILLER = "A paragraph.\n\n" * 100
PAGE = f"""# Sample

One needle is not the best match.

|{"|".join(HEADINGS)}|
|{"--|" * len(HEADINGS)}
|{"1|" * len(HEADINGS)}

|narrow|
|:--|
|1.50|

|text|cause|cure|
|--|--|--|
|`{"E" * 60}`|a cause|a cure|

![A figure](loads.png)

```python
{"x" * 110}
```

```pycon
>>> if True:
...     print(1)
1
```

{FILLER}<details><summary>Answer</summary>

A hidden needle.

</details>

{FILLER}
"""
# The index ranks this page higher for "hidden needles", as it has both words in its title.
DECOY = "---\norphan: true\n---\n# A needle is never hidden\n"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


def build(folder):
    (folder / "index.md").write_text(PAGE)
    (folder / "decoy.md").write_text(DECOY)
    shutil.copy(ROOT / "figures/loads.png", folder)
    ours, static = yaml.safe_load((ROOT / "_config.yml").read_text())["sphinx"]["config"], ROOT / "_static"
    settings = {name: value for name, value in ours.items() if name.startswith(("copybutton", "html"))} | {
        "extensions": ["myst_parser", "sphinx_book_theme", "sphinx_copybutton"],
        "html_theme": "sphinx_book_theme",
        "html_static_path": [str(static)],
        "html_css_files": [path.name for path in static.glob("*.css")],
        "html_js_files": [path.name for path in static.glob("*.js")],
    }
    settings["source_suffix"] = {".md": "markdown"}  # Sphinx writes to its default, for the next build
    with docutils_namespace():
        Sphinx(folder, None, folder / "html", folder / "trees", "html", settings, status=None).build()
    shutil.copy(Path(__file__).with_name("probe.html"), folder / "html")
    return folder / "html"


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    site = build(tmp_path_factory.mktemp("site"))
    options = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    options += ["--window-size=1400,1000", f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        command = [CHROMIUM, *options, "--virtual-time-budget=20000", "--dump-dom", address]
        try:
            page = subprocess.check_output(command, text=True, timeout=120)
        finally:
            server.shutdown()
    return json.loads(html.unescape(re.search("<output>(.*)</output>", page)[1]))


def test_what_a_reader_sees(seen):
    assert seen["results"] == ["Sample", "A needle is never hidden"]
    assert seen["marks"] == ["hidden", "needle"]
    assert seen["hints"] == [True, False, False]
    assert seen["figures_align"] == "right"
    assert seen["cure"] == {"label": '"cure: "', "is_below_cause": True, "is_in_sight": True}
    assert all(0 <= edge <= 390 for edge in seen["key_edges"])
    assert seen["enlarged_width"] >= 760
    wrapping, overflow, font_size = seen["listing"]
    assert (wrapping, overflow) == ("pre", 0)
    assert font_size >= 11
    assert seen["copied"] == "if True:\n    print(1)"
