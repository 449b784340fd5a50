"""Checking and planning cost more than a small launch, so a call like an earlier one skips them."""

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kernelbook.runtime import profiler_hook
from kernelbook.runtime.arrays.views import HOST, LINE_BYTES, NUMBA, TORCH, View
from kernelbook.runtime.launch import guards
from kernelbook.runtime.launch.guards import Layout
from kernelbook.runtime.launch.launch_spec import Step
from kernelbook.runtime.launch.lifetimes import Keeper, lend
from kernelbook.runtime.launch.script import Script
from kernelbook.runtime.torch.tracking import tracked

#: Does the call's work and returns its result, or None if the call needs the checks after all.
Repeat = Callable[..., Any]
#: From the bytes of each contiguous array and their addresses to the blocks and the integer arguments, by
#: name, that depend on them. None if they call for another kernel.
Stretch = Callable[[int, Sequence[int]], tuple[int, dict[str, int]] | None]

_MOST_KEYS, _MOST_FOR_A_KEY = 1024, 16
_SIGHTINGS = 16  # of one shape, before it is worth a repeat of its own
_FEW_KEYS = 64  # past these, shapes may never come again, and writing a repeat doubles a call's time


class Repeats(threading.local):
    """Each thread has its own, as a repeat writes its arguments in place."""

    def __init__(self) -> None:
        self.known: dict[Hashable, list[Repeat]] = {}
        self._sightings: dict[Hashable, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Repeats, ()  # a copy remembers nothing

    def keep(self, key: Hashable, repeat: Repeat) -> None:
        if len(self.known) >= _MOST_KEYS:
            self.known.clear()
        self.known[key] = [repeat, *self.known.get(key, ())][:_MOST_FOR_A_KEY]

    def again(self, option: Hashable, arrays: Sequence[Any]) -> Any:
        """The result of a call like one that was remembered, or None. `arrays` end with `out`, or None.

        Just before that come the floats that its steps take as a `Number`, if any. They may be new.
        """
        try:
            key = option, len(arrays), arrays[-1] is None, arrays[0].shape
            alike = self.known.get(key, ())
        except (AttributeError, TypeError, RuntimeError):  # the checks refuse it in better words
            return None
        for repeat in alike:
            if (result := repeat(arrays)) is not None:
                return result
        seen = self._sightings
        if len(seen) >= _MOST_KEYS:
            seen.clear()
        seen[key] = sightings = seen.get(key, 0) + 1
        for repeat in self.known.get(key[:3], ()):
            if sightings % _SIGHTINGS and (result := repeat(arrays)) is not None:
                return result
        return None

    def remember(
        self,
        option: Hashable,
        announce: profiler_hook.Announcer,
        steps: Sequence[Step],
        views: Sequence[View],
        new: bool,
        stretch: Stretch | None = None,
        keeper: Keeper | None = None,
        numbers: int = 0,
        scratch: View | None = None,
    ) -> None:
        """After `steps` have run over checked `views`, the last of which is the result, `new` or given.

        With `stretch`, the one step serves contiguous arrays of any other shape too. The call has so many
        `numbers`. `scratch` follows the views among the steps' arrays, and each call gets a new one.
        """
        if not repeatable(views) or tracked(*(each.array for each in views)):
            return
        key = option, len(views) + numbers, new, views[0].shape
        repeat = functools.partial(_repeat, announce, steps, views, new, keeper, numbers, scratch)
        sightings = self._sightings.get(key, 1)
        if sightings > 1 or len(self.known) < _FEW_KEYS:
            self.keep(key, repeat(stretch=None))
        only_passed_over = sightings % _SIGHTINGS == 0
        if stretch and not only_passed_over and all(each.contiguous for each in views):
            self.keep(key[:3], repeat(stretch))


def repeatable(views: Sequence[View]) -> bool:
    """Whether they are of one library, on a GPU and on one stream."""
    first = views[0]
    return first.device != HOST and all(
        each.kind is first.kind and (each.kind is not NUMBA or each.stream() == first.stream())
        for each in views
    )


def _repeat(
    announce: profiler_hook.Announcer,
    steps: Sequence[Step],
    views: Sequence[View],
    new: bool,
    keeper: Keeper | None,
    numbers: int,
    scratch: View | None,
    stretch: Stretch | None,
) -> Repeat:
    script, result, last = Script(len(views) + numbers), views[-1], len(views) - 1
    if numbers:
        script.add("".join(f"n{i} = a{last + i}; " for i in range(numbers)) + f"a{last} = a{last + numbers}")
    layout: Layout = "contiguous" if stretch else "same"
    given = views[:-1] if new else views
    for i, each in enumerate(given):
        guards.read(script, i, each, layout)
        if stretch and i:
            script.unless("a{i}.shape != a0.shape", i)
    if any(each.kind is TORCH and each.array.requires_grad for each in given):
        script.unless("{recording}()", recording=sys.modules["torch"].is_grad_enabled)
    guards.require_device(script, result)
    place = result.pointer % LINE_BYTES
    if stretch:  # before allocating, in case it gives up
        words = ", ".join([*(f"w{i}" for i in range(last)), "{place}" if new else f"w{last}"])
        script.unless("not (changes := {stretch}(a0.nbytes, (" + words + ")))", stretch=stretch, place=place)
    if new:
        guards.allocate(script, last, result, layout)
        script.unless("w{i} % {unit} != {place}", last, unit=LINE_BYTES, place=place)
    else:
        _require_apart(script, views, bool(stretch))
        guards.mark_written(script, last, result)
    guards.find_stream(script, result)
    if scratch:
        guards.allocate(script, last + 1, scratch, "same")
        script.add("{lend}(a{i}, {device}, stream)", last + 1, lend=lend, device=result.device)
    # Not a `with` block, which would cost several times as much while no profiler listens.
    arrays = ", ".join(f"a{i}" for i in range(len(views)))
    opening = "if heard := {listening}(): (told := {announce}(" + arrays + ")).__enter__()"
    script.add(opening, listening=profiler_hook.listening, announce=announce)
    for step in steps:
        step.write(script, result.device, changing=bool(stretch))
    script.add("if heard: told.__exit__(None, None, None)")
    if keeper:
        script.add("{queued}(a{i}, {device}, stream)", last, queued=keeper.queued, device=result.device)
    script.add("return a{i}", last)
    return script.function()


def _require_apart(script: Script, views: Sequence[View], stretched: bool) -> None:
    """The result must lie clear of each input again or, if it did not, just where the checks allowed it."""
    *inputs, result = views
    low, high = (end - result.pointer for end in result.span)
    for i, each in enumerate(inputs):
        gap, then = f"w{len(inputs)} - w{i}", result.pointer - each.pointer
        least, most = each.span[0] - each.pointer - high, each.span[1] - each.pointer - low
        if stretched:
            script.unless(f"0 < abs({gap}) < a0.nbytes")
        elif least < then < most:
            script.unless(gap + " != {then}", then=then)
        else:
            script.unless("{least} < " + gap + " < {most}", least=least, most=most)
