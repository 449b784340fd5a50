"""The sets of matrices on the scoreboard."""

import functools
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from kernelbook.lessons.spmv_tuner import kinds, unseen
from kernelbook.spmv.matrix import families
from kernelbook.spmv.matrix.families import FAMILIES, PatternGenerator
from kernelbook.spmv.matrix.sources import as_matrix


class GeneratedMatrix(NamedTuple):
    kind: PatternGenerator
    values: Literal["random", "true"] = "random"

    @property
    def name(self) -> str:
        return self.kind.__name__

    def make(self, nonzeros: int) -> Any:
        """The SciPy matrix, in float64."""
        rng = np.random.default_rng(0)
        A = self.kind(nonzeros, rng)
        if self.values == "random":
            return families.with_random_values(A, np.float64, rng)
        A = scipy.sparse.csr_array(A)
        A.sum_duplicates()
        return A.astype(np.float64)


class RealMatrix(NamedTuple):
    """A real matrix, which the book does not ship."""

    name: str
    values: Literal["random", "true"] = "true"

    def read(self, folder: Path) -> Any:
        """The SciPy matrix, in float64."""
        if not (paths := sorted(folder.rglob(f"{self.name}.*"))):
            raise FileNotFoundError(f"{folder} has no file named {self.name}")
        A = as_matrix(paths[0], np.float64, host=True).to_scipy()
        return (
            A
            if self.values == "true"
            else families.with_random_values(A, np.float64, np.random.default_rng(0))
        )


_true = functools.partial(GeneratedMatrix, values="true")

_SCATTERED = kinds.uniform, kinds.shuffled_mesh, kinds.social, kinds.short_rows, kinds.links
_REPEATING = kinds.laplace_5, kinds.laplace_7, kinds.laplace_27, families.geometric, families.power_law
_OTHER = (
    kinds.quadratic_tetrahedra,
    kinds.tomography,
    kinds.text,
    kinds.pruned_layer,
    kinds.spin_chain,
    kinds.stokes,
)
_MORE = (
    kinds.cubic_hexahedra,
    kinds.edge_elements,
    kinds.image_warp,
    kinds.particles,
    kinds.ratings,
    kinds.hubbard,
    kinds.flow_network,
    kinds.pruned_convolution,
)
_SYMMETRIC = kinds.diffusion_5, kinds.diffusion_7, kinds.diffusion_27
_PROGRAMMES = kinds.set_cover, kinds.transport, kinds.flow_network

SETS: dict[str, list[GeneratedMatrix]] = {
    "eight families": [*map(GeneratedMatrix, FAMILIES.values())],
    "scattered": [*map(GeneratedMatrix, _SCATTERED)],
    "few values": [*map(_true, _REPEATING)],
    "symmetric": [*map(_true, _SYMMETRIC)],
    "other kinds": [*map(GeneratedMatrix, _OTHER)],
    "more kinds": [*map(GeneratedMatrix, _MORE)],
    "hard shapes": [
        _true(kinds.one_hot),
        *map(GeneratedMatrix, (kinds.bundle_adjustment, kinds.thinned_grid)),
    ],
    "unseen": [*map(GeneratedMatrix, unseen.KINDS)],
    "small programmes": [
        *map(_true, _PROGRAMMES),
        *map(GeneratedMatrix, (kinds.scenarios, families.wide_lp)),
    ],
}
#: The sets that are not raced at the usual size, and their non-zeros.
SIZES = {"small programmes": 800_000}
EVERY_MATRIX = [each for entries in SETS.values() for each in entries]

_GRAPHS = "web_cnr2000", "road_fla", "mesh_mdual"
_PATTERNS = "circuit_netcard", "fem_fan_1dof"  # whose files hold no values
_SMALL = "bayer10 bcsstk16 cavity10 ct2010 lp_dfl001 mbeacxc metis_copter2 mhd4800a rajat01 wiki-Vote"
_REAL_PROGRAMMES = "lp_power_flow", "lp_commitment_ca", "lp_commitment_ferc", "lp_fast0507"

REAL: dict[str, list[RealMatrix]] = {
    "real": [*map(RealMatrix, _GRAPHS), *(RealMatrix(name, "random") for name in _GRAPHS + _PATTERNS)],
    "small real": [*map(RealMatrix, _SMALL.split())],
    "real programmes": [*map(RealMatrix, _REAL_PROGRAMMES)],
}
