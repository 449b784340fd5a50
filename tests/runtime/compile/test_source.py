import pytest

from kernelbook.runtime.compile.source import essence


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a = b + 1; // why\n/* more */", "a=b+1;"),
        ("#define A \\\n  1 /* a\nb */ + 2\nint\nx;", "  #  define A 1+2\n\nint x;"),
        ("f('\"', 1'000); // \"", "f( '\"' , 1'000 );"),
    ],
)
def test_essence_ignores_comments_and_layout(one, other):
    assert essence(one) == essence(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a = b + 1;", "a = b + 2;"),
        ("#define A 1\n+ 2", "#define A 1 + 2"),
        ("#define F(x) x", "#define F (x) x"),
        ('"a b"', '"a  b"'),
        ('"a // b"; x', '"a // b"; y'),
        ('R"(a" b)"', 'R"(a"  b)"'),
        ("' '", "'\t'"),
        ("a - -b", "a --b"),
        ("a & &b", "a &&b"),
        ("// a\\\nb", "// a\nb"),
        ("0xe + 1", "0xe+1"),
    ],
)
def test_essence_keeps_what_has_meaning(one, other):
    assert essence(one) != essence(other)
