"""An exercise holds its task, hint, solution and checker together, so that they cannot disagree."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from kernelbook.lessons.kit.show import python_text
from kernelbook.runtime.compile.source import essence


class WrongAnswerError(Exception):
    """Raised by a checker, with what is wrong."""


@dataclass(frozen=True)
class Verdict:
    state: Literal["correct", "wrong", "not attempted"]
    reason: str = ""

    def __repr__(self) -> str:
        openings = {"correct": "Correct.", "wrong": "Not right yet: ", "not attempted": "Not attempted yet."}
        return openings[self.state] + self.reason


@dataclass(frozen=True)
class Exercise:
    """
    Args:
        kind: Calculate something, repair something, or transfer the lesson to a new problem.
        task: Markdown.
        hint: Markdown.
        solution: A function, a `@cuda.jit` kernel, or CUDA C++ as a string.
        checker: Takes an answer and raises `WrongAnswerError` if it is wrong. It must need no GPU.
        stub: The code that the reader starts from. A Python stub that raises `NotImplementedError`
            need not be given.
    """

    kind: Literal["calculate", "repair", "transfer"]
    title: str
    task: str
    hint: str
    solution: Any
    checker: Callable[[Any], None]
    stub: Any = None

    def check(self, answer: Any) -> Verdict:
        if any(_same_code(answer, stub) for stub in (self.stub, _blank) if stub is not None):
            return Verdict("not attempted")
        try:
            self.checker(answer)
        except NotImplementedError:
            return Verdict("not attempted")
        except WrongAnswerError as error:
            return Verdict("wrong", str(error))
        except Exception as error:  # the reader's code can fail in any way, and each is worth a sentence
            return Verdict("wrong", f"{type(error).__name__}: {error}")
        return Verdict("correct")

    def _repr_markdown_(self) -> str:
        in_cuda = isinstance(self.solution, str)
        language, text = ("cuda", self.solution) if in_cuda else ("python", python_text(self.solution))
        solution = f"```{language}\n{text.strip()}\n```"
        folds = (
            f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
            for title, body in (("Hint", inspect.cleandoc(self.hint)), ("Solution", solution))
        )
        return "\n\n".join(
            [f"**{self.kind.capitalize()}: {self.title}.** {inspect.cleandoc(self.task)}", *folds]
        )

    def __repr__(self) -> str:
        return f"<Exercise: {self.title}>"


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise WrongAnswerError(complaint)


def _blank() -> None:
    raise NotImplementedError


def _same_code(answer: Any, stub: Any) -> bool:
    """Equal but for comments, layout and, in Python, the function's name and annotations."""
    if isinstance(stub, str):
        return isinstance(answer, str) and essence(answer) == essence(stub)
    try:
        ours, theirs = (ast.parse(python_text(each)).body[0] for each in (stub, answer))
    except (OSError, TypeError, SyntaxError):  # no source of its own, so it is not the stub
        return False
    return [*map(ast.dump, ours.body)] == [*map(ast.dump, getattr(theirs, "body", []))]  # type: ignore[attr-defined]
