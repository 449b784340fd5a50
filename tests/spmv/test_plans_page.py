"""The reference page on using a plan."""

import re
from pathlib import Path

from kernelbook.lessons.spmv_plans import experiments

PAGE = (Path(__file__).parents[2] / "chapters/reference/plans.md").read_text()


def test_the_examples_run():
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == 4
    exec("\n".join(examples), {})


def test_it_names_the_card_of_its_table():
    assert experiments.PLANS.recorded().record.hardware in PAGE
