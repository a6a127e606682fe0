from dataclasses import dataclass

from tensorflow_bhe._ops.native import core


@dataclass(frozen=True)
class Scheme:
    """Which rows an ID reads: the op's attributes of the same names."""

    scheme: str
    seed: int = 0
    length: int = 0
    t: int = 0
    hashing: bool = True
    shared_table: bool = False
    num_bins: int = 0
    num_hashes: int = 0
    input_dim: int = 0
    num_remainders: int = 0

    def layout(self) -> core.RowScheme:
        """The counts of blocks and rows. Raises ValueError if the scheme is impossible."""
        return core.RowScheme(**vars(self))
