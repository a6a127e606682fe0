from dataclasses import asdict, dataclass
from typing import Any

from tensorflow_bhe._inputs.arguments import as_float, as_int64, one_of
from tensorflow_bhe._ops.native import core


@dataclass(frozen=True)
class FrequencyPolicy:
    """Gives each key as many blocks as its recent frequency earns.

    A policy holds only settings, so any number of variables may share one.

    Args:
        beta: The share of a key's frequency that each fold keeps, from 0 to below 1.
        p: About 1 key in `p` earns one block, 1 in `p**2` two, and so on. Above 1.
        update_every: The steps from one fold to the next.
        min_frequency: Keys that have decayed to this are not ranked, and are forgotten if they
            store no block.
        min_blocks: The width of new and rare keys. With 0 they store no vector.
        rule: `"stable"`, or `"deeprec"` for DeepRec's rule to the letter.

    Example:
        >>> policy = bhe.FrequencyPolicy(min_blocks=2)
        >>> layer = bhe.layers.DynamicDimensionEmbedding(8, 4, policy=policy)
        >>> layer.variable.blocknums([7]).numpy().tolist()
        [2]
    """

    beta: float = 0.9
    p: float = 3.0
    update_every: int = 100
    min_frequency: float = 1e-6
    min_blocks: int = 1
    rule: str = "stable"

    def __post_init__(self) -> None:
        one_of("rule", self.rule, ("stable", "deeprec"))
        for name in ("beta", "p", "min_frequency"):
            object.__setattr__(self, name, as_float(name, getattr(self, name)))
        for name in ("update_every", "min_blocks"):
            object.__setattr__(self, name, as_int64(name, getattr(self, name)))
        core.check_policy(self.beta, self.p, self.update_every, self.min_frequency, self.min_blocks)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FrequencyPolicy":
        return cls(**config)
