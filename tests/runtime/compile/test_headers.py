import pickle
from pathlib import Path

import pytest

import kernelbook as kb
from kernelbook.runtime.compile import compiler

BODY = "\n__global__ void k(int* x) { *x = VALUE; }\n"
FILES = {
    "value.h": "#pragma once\nconstexpr int VALUE = 4242;",
    "wrong.h": "#error this is never read",
    "named.h": "constexpr int NAME = AMOUNT;\n#undef NAME\n#undef AMOUNT\n",
    "guarded.h": "#ifndef GUARDED\n#define GUARDED\nconstexpr int NAME = 2121;\n#endif\n",
    "ping.h": '#ifndef PING\n#define PING\n#include "pong.h"\nconstexpr int VALUE = 2 * HALF;\n#endif\n',
    "pong.h": '#ifndef PONG\n#define PONG\n#include "ping.h"\nconstexpr int HALF = 2121;\n#endif\n',
    "again.h": '+ 2121\n#ifndef AGAIN\n#define AGAIN\n#include "again.h"\n#endif\n',
    "sub/outer.h": '#include "value.h"\n',
    "sub/value.h": '#  pragma  once\n#include "../value.h" // comment\n',
    "sub/computed.h": '#define INNER "outer.h"\n#include INNER\n',
    "unpaired.h": "#endif\n",
}
ONE = '#define NAME one\n#define AMOUNT 4000\n#include "named.h"\n'


@pytest.fixture(autouse=True)
def headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("windows.h").write_bytes(b"\xef\xbb\xbf#pragma once\r\n// caf\xe9\r\n#define VALUE \\\r\n 4242\r\n")


@pytest.mark.parametrize(
    "start",
    [
        ONE + '#define NAME two\n#define AMOUNT 242\n#include "named.h"\n#define VALUE one + two',
        '#ifdef NEVER\n#include "value.h"\n#endif\n#include "value.h"\n#include "value.h"',
        '#ifndef NEVER\n#include "value.h"\n#else\n#include "wrong.h"\n#endif\n#include "./value.h"',
        '/*\n#include "value.h"\n*/\n// \\\n#include "wrong.h"\n#include "value.h"',
        'constexpr auto text = R"(\n#include "wrong.h"\n)";\n/* a\nb */ # /**/ include \\\n"value.h" /*\n*/',
        '#define HEADER "value.h"\n#include HEADER\n#include HEADER',
        "#define QUOTE(name) #name\n#include QUOTE(sub/computed.h)",
        "#define HALVES <cuda_fp16.h>\n#include HALVES\n#define VALUE 2121 * sizeof(__half)",
        '#include "sub/outer.h"\n#include "value.h"',
        '#include "ping.h"\n#include "pong.h"',
        'constexpr int VALUE = 0\n#include "again.h"\n;',
        '#define NAME a\n#include "guarded.h"\n#include "guarded.h"\n#undef GUARDED\n#undef NAME\n'
        '#include "guarded.h"\n#define VALUE a + NAME',
        '#if __has_include("absent.h")\n#error\n#elif __has_include("value.h")\n#include "value.h"\n#endif',
        '#define H "value.h"\n#if 0\n#elif __has_include(H) && '
        "__has_include(<cuda_fp16.h>)\n#include H\n#endif",
        '#if 0\n#include "unpaired.h"\n#include "absent.h"\n#include </absent.h>\n#endif\n#include "value.h"',
        '#include "windows.h"\r\n',
        '#include "cooperative_groups.h"\n#include "value.h"',
        "#define T float\n#define kind 1\n#define code 2\n#define VALUE 4242",
    ],
)
def test_headers_are_read_as_a_compiler_reads_them(start):
    assert "4242;" in kb.Kernel(start + BODY, "k").ptx


@pytest.mark.parametrize(
    ("start", "option"),
    [
        ('#include "value.h"', "-w"),
        ("#include <{}>", "-w"),
        ('#include "{}"', "-w"),
        ("#include HEADER", '-DHEADER="{}"'),
        ("#include HEADER", "-DHEADER=<{}>"),
    ],
)
def test_a_changed_header_is_not_hidden_by_the_cache(start, option):
    path = Path("value.h").absolute()
    kernels = []
    for value in 1234, 5678:
        path.write_text(f"#define VALUE {value}\n")
        kernels.append(kb.Kernel(start.format(path) + BODY, "k", [option.format(path)]))
    assert ["1234;" in kernels[0].ptx, "5678;" in kernels[1].ptx] == [True, True]
    assert kernels[0].fingerprint() != kernels[1].fingerprint()


@pytest.mark.parametrize(
    "options",
    [
        ["-Isub"],
        [" -I sub"],
        ["-I", "sub"],
        ["--include-path=sub"],
        ["-isystem", "sub"],
        ["-Iabsent", "-Isub/"],
    ],
)
def test_an_option_names_a_folder_to_search(options):
    assert "4242;" in kb.Kernel("#include <outer.h>" + BODY, "k", options).ptx


@pytest.mark.parametrize(
    "options", [["-include=value.h"], ["--pre-include", "value.h"], ["-Isub", "-include", "outer.h"]]
)
def test_an_option_names_a_header_to_include_first(options):
    assert "4242;" in kb.Kernel(BODY, "k", options).ptx


def test_an_option_without_its_path_is_refused():
    with pytest.raises(ValueError, match="needs a path"):
        kb.Kernel(BODY, "k", ["-I"])


@pytest.mark.parametrize("host_code", ["", "int main() {}"], ids=["NVRTC", "nvcc"])
def test_a_new_header_earlier_on_the_search_path_is_seen(host_code):
    Path("mine.cu").write_text('#include "number.h"' + BODY + host_code)
    Path("first").mkdir()
    for value, folder in enumerate(["sub", "first", "."], 7001):
        Path(folder, "number.h").write_text(f"#define VALUE {value}")
        assert f"{value};" in kb.Kernel(Path("mine.cu"), "k", ["-Ifirst", "-Isub"]).ptx


def test_a_header_that_appears_changes_what_has_include_says():
    start = '#if __has_include("late.h")\n#define VALUE 1111\n#else\n#define VALUE 2222\n#endif'
    assert "2222;" in kb.Kernel(start + BODY, "k").ptx
    Path("late.h").touch()
    assert "1111;" in kb.Kernel(start + BODY, "k").ptx


@pytest.mark.parametrize("folder", [".", "{}"])
def test_a_name_that_macros_piece_together_is_never_stale(folder):
    start = "#define TEXT(x) #x\n#define NAME(x) TEXT({}/nu##x.h)\n"
    for value in 1234, 5678:
        Path("number.h").write_text(f"#define VALUE {value}")
        source = start.format(folder.format(Path.cwd())) + "#include NAME(mber)" + BODY
        assert f"{value};" in kb.Kernel(source, "k").ptx


def test_links_lead_where_they_do_for_a_compiler():
    Path("sub/deep").mkdir()
    Path("sub/deep/up.h").write_text('#include "../outer.h"')
    Path("linked_folder").symlink_to("sub/deep")
    Path("linked.h").symlink_to("value.h")
    Path("beside_target.h").symlink_to("sub/sibling.h")
    Path("sub/sibling.h").write_text('#include "outer.h"')
    start = '#include "linked_folder/up.h"\n#include "linked.h"\n#include "beside_target.h"'
    assert "4242;" in kb.Kernel(start + BODY, "k").ptx


def test_a_header_may_wrap_the_next_of_its_name():
    Path("first").mkdir()
    Path("first/outer.h").write_text("#include_next <outer.h>")
    assert "4242;" in kb.Kernel("#include <outer.h>" + BODY, "k", ["-Ifirst", "-Isub"]).ptx


def test_a_string_may_include_a_file_of_its_own_name():
    Path("kernel.cu").write_text('#include "value.h"' + BODY)
    assert "4242;" in kb.Kernel('#include "kernel.cu"', "k").ptx


def test_a_file_in_utf16_is_refused_by_name():
    Path("mine.cu").write_text(BODY, "utf-16")
    with pytest.raises(ValueError, match=r"mine\.cu is not text in UTF-8"):
        kb.Kernel(Path("mine.cu"), "k")


def test_each_architecture_gets_the_header_that_its_macros_name():
    Path("old.h").write_text("#define VALUE 7575")
    start = '#if __CUDA_ARCH__ < 800\n#define H "old.h"\n#else\n#define H "value.h"\n#endif\n#include H'
    kernel = kb.Kernel(start + BODY, "k")
    assert ["7575;" in kernel.compile(75).ptx, "4242;" in kernel.ptx] == [True, True]


def test_a_kernel_carries_its_headers_with_it():
    pickled = pickle.dumps(kb.Kernel('#include "sub/computed.h"' + BODY, "k"))
    for name in FILES:
        Path(name).unlink()
    assert "4242;" in pickle.loads(pickled).ptx


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('#include "value.h"\n#include "value.h"\nint broken = ;\n', r"mine.cu\(3\): error"),
        ('#if 0\n#include "value.h"\n#else\nint broken = ;\n#endif\n', r"mine.cu\(4\): error"),
        ('#if 0\n#if 1\n#include "value.h"\n#endif\n#endif\nint broken = ;\n', r"mine.cu\(6\): error"),
        ('\n#include "named.h"\n', r"named.h\(1\): error"),
        ('\n#include "absent.h"\n', r'mine.cu\(2\): .*"absent.h"'),
        ('#include "unpaired.h"\n', r"unpaired.h\(1\): error"),
        ('#include "mine.cu"\n#include "mine.cu"\n', "includes itself"),
    ],
)
def test_an_error_names_the_file_and_line(text, message):
    Path("mine.cu").write_text(text)
    with pytest.raises(kb.CompileError, match=message):
        kb.Kernel(Path("mine.cu"), "k").compile()


def test_the_working_directory_may_be_gone(monkeypatch):
    Path("gone").mkdir()
    monkeypatch.chdir("gone")
    Path.cwd().rmdir()
    assert "load_pack" in kb.Kernel('#include "elementwise/gpu/pack.cuh"', "k").source


def test_a_file_does_not_see_the_working_directory():
    Path("sub/mine.cu").write_text('#include "windows.h"' + BODY)
    with pytest.raises(kb.CompileError, match=r"windows\.h"):
        kb.Kernel(Path("sub/mine.cu"), "k").compile()


@pytest.mark.parametrize("guard", ["#pragma once\n{}", "#ifndef G{level}\n#define G{level}\n{}#endif\n"])
def test_headers_that_share_headers_do_not_multiply(guard):
    for level in range(14):
        below = f'#include "{level + 1}.h"\n' * 2 if level < 13 else "constexpr int VALUE = 4242;\n"
        Path(f"{level}.h").write_text(guard.format(below, level=level))
    kernel = kb.Kernel('#ifndef NEVER\n#include "0.h"\n#endif' + BODY, "k")
    assert len(kernel.source) < 20_000
    assert "4242;" in kernel.ptx


def test_making_an_ordinary_kernel_compiles_nothing(monkeypatch):
    monkeypatch.setattr(compiler, "_compile", None)
    assert "4242" in kb.Kernel('#ifdef A\n#include "sub/outer.h"\n#endif\n#include "value.h"', "k").source


def test_the_fingerprint_has_no_paths_comments_or_layout():
    prints = set()
    for folder, header in ("a", "#pragma once\nint v=1;"), ("b", "// why\n#pragma once\n\nint v = 1;\n"):
        Path(folder).mkdir()
        Path(folder, "h.h").write_text(header)
        Path(folder, f"{folder}.cu").write_text(f"#if A\n#include <{Path(folder, 'h.h').absolute()}>\n#endif")
        prints.add(kb.Kernel(Path(folder, f"{folder}.cu"), "k").fingerprint())
    assert len(prints) == 1
    assert (
        kb.Kernel("", "k", ["-DA=1 -DB"]).fingerprint() != kb.Kernel("", "k", ["-DA=1", "-DB"]).fingerprint()
    )


def test_two_headers_of_one_name_are_told_apart_in_an_error():
    Path("sub/value.h").write_text('#include "../value.h"\nint broken = ;')
    with pytest.raises(kb.CompileError, match=r"sub/value\.h\(2\): error"):
        kb.Kernel('#include "sub/value.h"' + BODY, "k").compile()
