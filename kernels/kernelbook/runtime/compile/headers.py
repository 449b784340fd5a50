"""A snapshot of a kernel's source file and of every header of the user's that it may include.

The compiler does all the preprocessing, but on a copy of the snapshot and not on the user's folders. So the
snapshot alone decides the code, and can key the disk cache: an edited header, or a new one that comes earlier
on the search path, makes another snapshot. It also travels with a kernel that is pickled.

Collecting it takes no preprocessor, since a header that is copied and never included does no harm.
"""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

#: The library's own headers are named from here, as in `#include "spmv/sums.cuh"`.
PACKAGE = Path(__file__).parents[2]

_SPACE = r"(?:[ \t]|/\*[^*]*\*/)*"
_DIRECTIVE = re.compile(rf"(?:^|\*/)[ \t\f]*(?:#|%:){_SPACE}(\w+){_SPACE}(.*)", re.MULTILINE)
_HEADER_NAME = re.compile(r'"[^"\n]+"|<[^<>\n]+>')
_HAS_INCLUDE_OF_MACRO = re.compile(r"__has_include\s*\(\s*\w")
_FILE_NAME = re.compile(r"[\w./+-]+\.(?:h|hh|hpp|hxx|cuh|cu|inc|inl|def)\b")
_PATH_OPTION = re.compile(r"\s*(-I|--include-path|-isystem|--system-include|--?(?:pre-)?include)[=\s]*(.*)")


class _Includes(NamedTuple):
    names: tuple[str, ...]  # with their quotes or angle brackets
    by_macro: bool  # whether one is like `#include HEADER`
    names_in_macros: tuple[str, ...]  # whatever looks like a header's name in a directive


class Copy(NamedTuple):
    """A snapshot as it was written to a temporary folder."""

    scratch: Path  # the temporary folder, where the compiler may keep files of its own
    root: Path  # what stands for `/` in it
    includes: str  # the lines that include the source file, after any that the options ask for
    options: list[str]  # the user's, with their folders now those of the copy


class Snapshot:
    """The files, as they were when this was made. A string stands for a file in the working directory."""

    def __init__(
        self, source: str | Path, options: Sequence[str] = (), stands_for: Path = Path("kernel.cu")
    ) -> None:
        try:
            working_directory = Path.cwd()
        except FileNotFoundError:  # it has been deleted, and holds no headers
            working_directory = PACKAGE
        self.is_file = isinstance(source, Path)
        file = working_directory / (source if isinstance(source, Path) else stands_for)
        self._main_name = file.name
        # A string takes a name that no file has, since it may include the very file that it stands for.
        self.main = file.parent.resolve() / (file.name if self.is_file else f".{file.name}.string")
        #: `options` is all that does not name a folder or a header.
        self.options, folders, pre_includes = _split_options(options)
        self._search_path = [(working_directory / folder).resolve() for folder in folders]
        #: The text of each file, by the path that it was first found under.
        self.texts: dict[Path, str] = {}
        #: Every path under which the compiler will look for a file, and that file's key in `texts`.
        self._places: dict[Path, Path] = {}
        self._folders = {self.main.parent}  # those that the copy needs, with any that a `..` passes through
        self._by_real_path: dict[Path, Path] = {}
        #: The folders on the disk where a file's neighbours are. A link also sees those of its target.
        self._beside: dict[Path, tuple[Path, ...]] = {}
        self.includes_by_macro = False
        #: The names that are included and are no file of the user's, such as `cuda_fp16.h`.
        self.system_headers: set[str] = set()

        if isinstance(source, Path):
            self._add(self.main, self.main)
            if "\0" in self.texts[self.main]:
                raise ValueError(f"{source} is not text in UTF-8: save it again with that encoding")
        else:
            self._places[self.main] = self.main
            self.texts[self.main] = source.removeprefix("\ufeff").replace("\r\n", "\n")
        self._pre_includes = [
            self._look_up(f'"{name}"', working_directory / "option") or name for name in pre_includes
        ]
        self._collect()

    def find(self, name: str, includer: Path) -> Path | None:
        """The key in `texts` of the header that `includer` calls `name`, such as `<sums.h>`."""
        places = (_normal(folder / name[1:-1]) for folder in self._folders_for(name, includer.parent))
        return next((self._places[place] for place in places if place in self._places), None)

    def label(self, path: Path) -> str:
        """What errors and `.file` directives call a file: its name, with its folders if another shares it."""
        name = self._main_name if path == self.main else path.name
        if path != self.main and self._files_named[name] > 1:
            name = f"{path.parent.relative_to(self._top)}/{name}"
        return re.sub(r"[^\w./-]", "_", name, flags=re.ASCII)

    @functools.cached_property
    def digest(self) -> str:
        """All that decides the code. Paths are relative, so that a folder which is moved keeps its cache."""
        layout = [(place, self._places[place]) for place in self._places] + [tuple(self._used_search_path)]
        relative = [[str(path.relative_to(self._top)) for path in paths] for paths in layout]
        pre_includes = [self.label(each) if isinstance(each, Path) else each for each in self._pre_includes]
        facts = relative, pre_includes, self.options, list(self.texts.values())
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @contextlib.contextmanager
    def copied(self) -> Iterator[Copy]:
        """Write the files to a temporary folder, each under its whole path."""
        with tempfile.TemporaryDirectory(prefix="kernelbook-") as scratch:
            root = Path(scratch).resolve() / "root"

            def copy_of(path: Path) -> Path:
                return root / path.relative_to("/")

            def redirected(text: str) -> str:
                """An absolute name would lead the compiler out of the copy."""
                return re.sub(
                    r'(?<=["<])/[^"<>\n]+(?=[">])',
                    lambda name: f"{root}{name[0]}" if _normal(name[0]) in self._places else name[0],
                    text,
                )

            for folder in self._folders:
                copy_of(folder).mkdir(parents=True, exist_ok=True)
            for path, text in self.texts.items():
                copy_of(path).write_text(f'#line 1 "{self.label(path)}"\n{redirected(text)}\n\n', "utf-8")
            for place, path in self._places.items():
                if place != path:  # a link, so that `#pragma once` knows it for the same file
                    copy_of(place).symlink_to(copy_of(path))
            if self.includes_by_macro:  # a macro can spell any name, so the rest must be there too
                for entry in (entry for folder in self._folders for entry in folder.glob("*")):
                    if not copy_of(entry).exists():
                        copy_of(entry).symlink_to(entry)
            files = (copy_of(each) if isinstance(each, Path) else each for each in self._pre_includes)
            includes = "".join(f'#include "{file}"\n' for file in (*files, copy_of(self.main)))
            folders = [f"-I{copy_of(folder)}" for folder in self._used_search_path]
            yield Copy(root.parent, root, includes, [*map(redirected, self.options), *folders])

    def _collect(self) -> None:
        """Follow the includes of each file in turn. `_places` grows meanwhile."""
        followed: set[Path] = set()
        in_brackets: set[str] = set()  # such a name means the same in every file, so one look is enough
        names_in_macros = [f'"{name}"' for option in self.options for name in _FILE_NAME.findall(option)]
        includers_by_macro: list[Path] = []
        while new := [place for place in self._places if place not in followed]:
            followed.update(new)
            for place in new:
                includes = _includes_of(self.texts[self._places[place]])
                for name in includes.names:
                    if name not in in_brackets and not self._look_up(name, place):
                        self.system_headers.add(name[1:-1])
                in_brackets.update(name for name in includes.names if name[0] == "<")
                names_in_macros += includes.names_in_macros
                includers_by_macro += [place] * includes.by_macro
            for place in includers_by_macro:
                for name in dict.fromkeys(names_in_macros):
                    self._look_up(name, place)
        if includers_by_macro:
            self.includes_by_macro = True
            self._folders.update(self._search_path)

    def _look_up(self, name: str, includer: Path) -> Path | None:
        """Find a header on the disk as the compiler would, add it, and return its key in `texts`."""
        relative = name[1:-1]
        folders = [(folder, folder) for folder in self._folders_for(name, includer.parent)]
        if name[0] == '"' and name[1] != "/" and includer in self._beside:
            folders[:1] = [(includer.parent, folder) for folder in self._beside[includer]]
        for in_copy, on_disk in folders:
            if os.path.isfile(file := on_disk / relative):  # noqa: PTH113, as Path.is_file raises for a long name
                place = _normal(in_copy / relative)
                self._folders.update((in_copy, place.parent))
                if ".." in relative:
                    self._folders.update(_normal(in_copy / part) for part in Path(relative).parents)
                return self._places.get(place) or self._add(place, file)
        return None

    def _folders_for(self, name: str, beside: Path) -> list[Path]:
        """Where a name is looked for, in order."""
        if name[1] == "/":
            return [Path("/")]
        return [beside, *self._search_path, PACKAGE] if name[0] == '"' else self._search_path

    def _add(self, place: Path, file: Path) -> Path:
        real = file.resolve()
        path = self._places[place] = self._by_real_path.setdefault(real, place)
        self._beside[place] = tuple(dict.fromkeys((file.parent, real.parent)))
        if path not in self.texts:
            self.texts[path] = file.read_text("utf-8-sig", errors="replace")
        return path

    @functools.cached_property
    def _used_search_path(self) -> list[Path]:
        return [folder for folder in (*self._search_path, PACKAGE) if folder in self._folders]

    @functools.cached_property
    def _top(self) -> Path:
        """The deepest folder that holds all the others."""
        return Path(os.path.commonpath(list(self._folders)))

    @functools.cached_property
    def _files_named(self) -> Counter[str]:
        return Counter(self._main_name if path == self.main else path.name for path in self.texts)


def _split_options(options: Sequence[str]) -> tuple[tuple[str, ...], list[str], list[str]]:
    """The other options, the folders of `-I` and its kin, and the headers of `--pre-include`."""
    others: list[str] = []
    folders: list[str] = []
    headers: list[str] = []
    remaining = iter(options)
    for option in remaining:
        found = _PATH_OPTION.fullmatch(option)
        if not found:
            others.append(option)
            continue
        value = found[2].strip() or next(remaining, "")
        if not value:
            raise ValueError(f"the option {option} needs a path after it, as in -Iinclude")
        (headers if re.fullmatch(r"--?(pre-)?include", found[1]) else folders).append(value.strip('"'))
    return tuple(others), folders, headers


@functools.lru_cache(maxsize=8192)  # torch's headers are 5,000 files
def _includes_of(text: str) -> _Includes:
    names: list[str] = []
    names_in_macros: list[str] = []
    by_macro = False
    for directive, operand in _DIRECTIVE.findall(text.replace("\\\n", "")):
        if directive == "include" and (name := _HEADER_NAME.match(operand)):
            names.append(name[0])
        elif directive in ("include", "include_next"):  # only the compiler knows which file these mean
            by_macro = True
        elif directive in ("if", "elif"):  # it may ask `__has_include`, perhaps through a macro
            names += _HEADER_NAME.findall(operand)
            by_macro |= bool(_HAS_INCLUDE_OF_MACRO.search(operand))
        elif directive == "define" and "__has_include" in operand:
            names += _HEADER_NAME.findall(operand)
        if directive in ("define", "if", "elif") or (directive == "include" and operand[:1] not in '"<'):
            names_in_macros += (f'"{name}"' for name in _FILE_NAME.findall(operand))
    return _Includes(tuple(names), by_macro, tuple(names_in_macros))


def _normal(path: str | Path) -> Path:
    """Without `.` and `..`. The copy has no linked folders, so there this is what they mean."""
    return Path(os.path.normpath(path))
