import numpy as np
from numpy.typing import NDArray

INITIAL_ROWS: int
ANY_STEP: int
SPAN_SIZE_BITS: int
MASKED_SPAN: int
RECEIPT_SIZE: int

def check_policy(
    beta: float, p: float, update_every: int, min_frequency: float, min_blocks: int
) -> None: ...
def check_table(
    block_dim: int, num_blocks: int, value_dtype: str, num_shards: int, min_blocks: int
) -> None: ...
def hash_keys(keys: NDArray[np.int64], seed: int) -> NDArray[np.int64]: ...
def active_isa() -> str: ...
def supported_isas() -> list[str]: ...

class BinaryCode:
    def __init__(self, length: int, t: int, strategy: str) -> None: ...
    def indices(self, hashes: NDArray[np.int64]) -> NDArray[np.int64]: ...
    def bit_positions(self) -> list[list[int]]: ...

class RowScheme:
    def __init__(
        self,
        scheme: str,
        seed: int = 0,
        length: int = 0,
        t: int = 0,
        hashing: bool = True,
        shared_table: bool = False,
        num_bins: int = 0,
        num_hashes: int = 0,
        input_dim: int = 0,
        num_remainders: int = 0,
    ) -> None: ...
    @property
    def num_blocks(self) -> int: ...
    @property
    def first_rows(self) -> list[int]: ...
    @property
    def max_key(self) -> int: ...
    @property
    def num_rows(self) -> int: ...
    @property
    def approximate_rows(self) -> float: ...
    @property
    def second_table_start(self) -> int: ...
