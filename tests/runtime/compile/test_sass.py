import pytest

from kernelbook.runtime.compile import sass


def test_opcodes_are_counted_without_padding_or_predicates():
    listing = "/*0000*/  @!P0 LDG.E.128 R4, [R2] ;\n/*0010*/  STG.E [R2], R4 ;\n/*0020*/  NOP;"
    assert sass.opcodes(listing) == {"LDG.E.128": 1, "STG.E": 1}
    assert sass.opcodes(listing, "LD") == {"LDG.E.128": 1}


def test_without_nvdisasm_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    with pytest.raises(FileNotFoundError, match="needs nvdisasm, from a CUDA extra"):
        sass.disassemble(b"never cached", "k")
