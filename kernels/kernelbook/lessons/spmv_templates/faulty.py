"""Plans with a fault put back in, to show what it does and that the checks notice."""

import copy
import re

from kernelbook.runtime.launch.kernel import Kernel
from kernelbook.spmv.plan import Plan


def rewritten(plan: Plan, region: str, source: str) -> Plan:
    """A copy whose kernels have `source` in place of the lines between `// [region]` and `// [/region]`."""
    marked = re.compile(rf"// \[{region}\].*// \[/{region}\]", re.DOTALL)
    if not any(marked.search(launch.kernel.source) for launch in plan.launches):
        raise ValueError(f"no kernel of {plan} has a region named {region!r}: look in plan.source")

    def changed(kernel: Kernel) -> Kernel:
        return Kernel(marked.sub(lambda _: source, kernel.source), kernel.name, kernel.options)

    broken = copy.copy(plan)
    broken.launches = tuple(launch._replace(kernel=changed(launch.kernel)) for launch in plan.launches)
    return broken


def without_clearing(plan: Plan) -> Plan:
    """A copy that leaves y as it was before adding to it."""
    broken = copy.copy(plan)
    broken.launches = tuple(launch for launch in plan.launches if not launch.clears)
    return broken
