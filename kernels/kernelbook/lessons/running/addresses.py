"""The URLs of a published book: its site, its repository, its wheel and its notebooks on Colab."""

import re
from dataclasses import dataclass
from pathlib import Path

ARCHIVE = "kernelbook-notebooks.zip"
#: Colab opens notebooks from GitHub and not from a site, so the workflow pushes the archive's to this branch.
COLAB_BRANCH = "colab-notebooks"

# Narrow, because an address is written into pages, cells and shell commands.
_ADDRESS = re.compile(r"https?://[\w.-]+(:\d+)?(/[\w.~%+-]+)*/?", re.ASCII)


@dataclass(frozen=True)
class Addresses:
    site: str
    repository: str
    wheel_name: str

    @classmethod
    def of(cls, site: str, repository: str, output: Path, clone: Path, wheel_name: str) -> "Addresses":
        """An address that is not given is that of the folder on this machine."""
        for name, address in {"SITE_URL": site, "REPOSITORY_URL": repository}.items():
            if address and not _ADDRESS.fullmatch(address):
                raise ValueError(
                    f"{name} is {address!r}: give a plain address, like https://example.org/book"
                )
        # An older pip takes a git URL only with a host.
        local_clone = clone.resolve().as_uri().replace("file://", "file://localhost", 1)
        return cls(
            site.rstrip("/") or output.resolve().as_uri(), repository.rstrip("/") or local_clone, wheel_name
        )

    @property
    def wheel(self) -> str:
        return f"{self.site}/{self.wheel_name}"

    def colab(self, notebook: str) -> str | None:
        """None unless Colab can reach both the notebook and the wheel."""
        project = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?", self.repository)
        if not project or not self.site.startswith("http"):
            return None
        return f"https://colab.research.google.com/github/{project[1]}/blob/{COLAB_BRANCH}/{notebook}"
