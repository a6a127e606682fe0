from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

INITIAL_ROWS: int
ANY_STEP: int
SPAN_SIZE_BITS: int
MASKED_SPAN: int
MAX_SHARDS: int
RECEIPT_SIZE: int
SPACE_BITS: int
SPACE_FACTOR: int
MASKED_KEY: int
MAX_MEMORY: int
MAX_TABLE_WIDTH: int
WIDE_CODEBOOKS: int
NARROW_CODEBOOKS: int
CELLS_PER_BUCKET: int
TAG_FACTOR: int
KEY_FACTOR: int
KEY_MODULUS: int
PILOT_STEP: int
PILOT_START: int
PLACES_PER_WORD: int
MIN_CODE_BITS: int
MAX_CODE_BITS: int
MAX_CODEBOOK_ROWS: int
MAX_LEVELS: int
MAX_VALUE_BITS: int
BLOCK_COLUMNS: int
MAX_FROZEN_WIDTH: int

def check_policy(
    beta: float, p: float, update_every: int, min_frequency: float, min_blocks: int
) -> None: ...
def check_table(
    block_dim: int, num_blocks: int, value_dtype: str, num_shards: int, min_blocks: int
) -> None: ...
def feature_conflict(saved: dict[str, str], own: dict[str, str]) -> str: ...
def narrow_map(rows: int, places: int) -> tuple[int, int]: ...
def min_memory(width: int) -> int: ...
def own_widths(width: int) -> list[int]: ...
def tag_bits(value_bits: int, width: int) -> int: ...
def place_keys(
    hashes: NDArray[np.int64], tag_bits: int
) -> tuple[int, NDArray[np.uint32], NDArray[np.int64]]: ...
def pilots_for(keys: int) -> int: ...
def cells_for(keys: int) -> int: ...
def find_pilots(hashes: ArrayLike) -> NDArray[np.int16] | None: ...
def encode_words(
    points: ArrayLike,
    groups: ArrayLike,
    costs: ArrayLike,
    weights: ArrayLike,
    places: ArrayLike,
    salts: ArrayLike,
    code_bits: int,
    num_words: int,
    threads: int,
    /,
) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]: ...
def encode_sums(
    points: ArrayLike,
    groups: ArrayLike,
    metrics: ArrayLike,
    codebooks: Sequence[tuple[ArrayLike, ArrayLike]],
    beam: int,
    threads: int,
    /,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]: ...
def encode_trellis(
    targets: ArrayLike,
    weights: ArrayLike,
    bits: ArrayLike,
    plain: bool,
    curve: float,
    thorough: bool,
    threads: int,
    /,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]: ...
def trellis_columns(bits: ArrayLike, plain: bool, /) -> list[tuple[int, int]]: ...
def exact_index(keys: NDArray[np.int64]) -> tuple[int, NDArray[np.int16], NDArray[np.int64]]: ...
def salt(seed: int, feature: int = 0, function: int = 0) -> int: ...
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
    def second_codebook_start(self) -> int: ...
