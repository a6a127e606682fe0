"""What is fixed when a table is made."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tensorflow_bhe._arguments import as_float, as_in_range, as_int64
from tensorflow_bhe._dynamic.policy import FrequencyPolicy
from tensorflow_bhe._native import core


@dataclass
class TableOptions:
    """The variable's arguments of the same names, checked."""

    embedding_block_dimension: int
    embedding_block_num: int
    value_dtype: Any
    partition_num: int
    policy: FrequencyPolicy | None
    steps_to_live: int | None
    steps_to_live_l2reg: int | None
    l2reg_theta: float | None
    max_keys: int | None

    def __post_init__(self) -> None:
        for name in ("embedding_block_dimension", "embedding_block_num", "partition_num"):
            setattr(self, name, as_int64(name, getattr(self, name)))
        # The table keeps 32 bits of the step at which it last saw a key.
        for name, lowest, highest in (
            ("steps_to_live", 0, 2**31),
            ("steps_to_live_l2reg", 0, 2**31),
            ("max_keys", 1, 2**63 - 1),
        ):
            if getattr(self, name) is not None:
                setattr(self, name, as_in_range(name, getattr(self, name), lowest, highest))
        if (self.steps_to_live_l2reg is None) != (self.l2reg_theta is None):
            raise ValueError(
                f"steps_to_live_l2reg = {self.steps_to_live_l2reg} and l2reg_theta = "
                f"{self.l2reg_theta}; give both or neither"
            )
        if self.l2reg_theta is not None:
            self.l2reg_theta = as_float("l2reg_theta", self.l2reg_theta)
            if not self.l2reg_theta >= 0:
                raise ValueError(f"l2reg_theta = {self.l2reg_theta} is impossible; use 0 or more")
        if not isinstance(self.policy, FrequencyPolicy | None):
            raise TypeError(f"policy = {self.policy!r}; use a bhe.FrequencyPolicy or None")
        self.value_dtype = tf.as_dtype(
            "float32" if self.value_dtype is None else self.value_dtype
        ).name
        core.check_table(
            self.embedding_block_dimension,
            self.embedding_block_num,
            self.value_dtype,
            self.partition_num,
            self.policy.min_blocks if self.policy else 0,
        )

    @property
    def width(self) -> int:
        return self.embedding_block_dimension * self.embedding_block_num

    def op_arguments(self, part: int = 0, num_parts: int = 1) -> dict[str, Any]:
        """The options as BheTable takes them, for the whole table or a server's part of it."""
        # Without a policy nothing folds, and these make a key's frequency its count.
        policy = self.policy or FrequencyPolicy(beta=0, min_blocks=0)
        rates = [policy.beta, policy.p, policy.min_frequency, self.l2reg_theta or 0]
        limits = ("steps_to_live", "steps_to_live_l2reg", "max_keys")
        arguments = {
            "rates": tf.constant(rates, tf.float64),
            "block_dim": self.embedding_block_dimension,
            "num_blocks": self.embedding_block_num,
            "value_dtype": self.value_dtype,
            "num_shards": self.partition_num,
            "policy_rule": policy.rule if self.policy else "none",
            "update_every": policy.update_every,
            "min_blocks": policy.min_blocks,
            **{name: getattr(self, name) for name in limits if getattr(self, name) is not None},
        }
        if num_parts > 1:
            arguments |= {"num_shards": 1, "part": part, "num_parts": num_parts}
            if self.max_keys is not None:
                arguments["max_keys"] = (self.max_keys + part) // num_parts
        return arguments
