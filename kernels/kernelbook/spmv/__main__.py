"""`python -m kernelbook.spmv FILE...`, which is `kernelbook spmv`."""

import sys

from kernelbook.cli import spmv_command

sys.exit(spmv_command.main(sys.argv[1:]))
