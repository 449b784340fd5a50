"""A launch of the library's, described apart from where its arrays lie, so that it can be made again."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbook.runtime.arrays.views import View
from kernelbook.runtime.launch.script import Script


class At(NamedTuple):
    """The address of one of the call's arrays, plus some bytes."""

    array: int
    offset: int = 0


class Number(NamedTuple):
    """One of the call's floats, by its place among them. A remembered launch takes each call's own."""

    number: int
    value: np.floating


class Step(NamedTuple):
    """`arguments` are by name, in the kernel's order.

    Each is as `Kernel.run` takes it, an `At`, a `Number`, or a struct of 64-bit words as a list of ints
    and `At`s.
    """

    kernel: Any
    blocks: int
    threads: int
    arguments: Mapping[str, Any]
    shared_bytes: int = 0

    def values(self, pointers: Sequence[int] | Mapping[int, int]) -> tuple[Any, ...]:
        return tuple(_resolved(each, pointers) for each in self.arguments.values())

    def run(self, views: Sequence[View], reached: Sequence[View] = ()) -> None:
        """On the stream of the last view, the result. `reached` is any other memory that it touches."""
        values = self.values([each.pointer for each in views])
        self.kernel.run((self.blocks,), (self.threads,), values, [*views[::-1], *reached], self.shared_bytes)

    def write(self, script: Script, device: int, changing: bool = False, shaped: bool = False) -> None:
        """Add its launch on `stream`, with the arguments laid out once: that costs as much as the launch.

        `At(i)` is the script's `w{i}`, and `Number(i)` its `n{i}`. If it is `changing`, the script has
        `changes`, as a `Stretch` gives them. If it is `shaped`, its `shape` is the grid and block.
        """
        (words, addresses), loaded = lay_out(self.values(defaultdict(int))), self.kernel.on(device)
        first = dict(zip(self.arguments, ((addresses - words.ctypes.data) // 8).tolist(), strict=True))
        script.add("words = {words}", words=words.data)
        for name, value in self.arguments.items():
            if type(value) is Number:
                script.add(
                    "{room}[0] = n{i}", value.number, room=words[first[name] :].view(value.value.dtype).data
                )
            for place, word in enumerate(value if type(value) is list else [value], first[name]):
                if type(word) is At:
                    script.add(
                        "words[{place}] = w{i} + {offset}", word.array, place=place, offset=word.offset
                    )
        if changing:
            script.add("for name, value in changes[1].items(): words[{first}[name]] = value", first=first)
        blocks = "changes[0]" if changing else "{blocks}"
        shape = "*shape" if shaped else blocks + ", 1, 1, {threads}, 1, 1"
        script.add(
            "{launch}({handle}, " + shape + ", {shared}, stream, {parameters}, 0)",
            launch=loaded.launch_laid_out,
            handle=loaded.handle,
            blocks=self.blocks,
            threads=self.threads,
            shared=self.shared_bytes,
            parameters=addresses.ctypes.data,
        )
        script.add("{kept}", kept=addresses)  # naming it keeps it alive


def numbers(dtype: np.dtype, *values: float) -> list[Number]:
    """A call's floats, rounded to the dtype as a remembered launch rounds them."""
    with np.errstate(over="ignore"):
        return [Number(i, dtype.type(float(value))) for i, value in enumerate(values)]


def lay_out(values: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """A launch's arguments as 64-bit words, and the address of each among them, as the driver takes them."""
    raw = [np.asarray(value).tobytes() for value in values]
    padded = [each + bytes(-len(each) % 8) for each in raw]
    words = np.frombuffer(b"".join(padded), np.int64).copy()
    return words, words.ctypes.data + np.cumsum([0, *map(len, padded)])[:-1]


def _resolved(value: Any, pointers: Sequence[int] | Mapping[int, int]) -> Any:
    if type(value) is At:
        return pointers[value.array] + value.offset
    if type(value) is Number:
        return value.value
    if type(value) is list:
        words = [pointers[each.array] + each.offset if type(each) is At else each for each in value]
        return np.frombuffer(struct.pack(f"{len(words)}q", *words), f"V{8 * len(words)}")
    return value
