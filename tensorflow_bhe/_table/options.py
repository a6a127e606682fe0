"""What is fixed when a dynamic table is made."""

from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_float, as_in_range, as_int64
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.policy import FrequencyPolicy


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
    # Of the named features, by name.
    spaces: dict[str, str] = field(default_factory=dict)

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

    def op_arguments(self) -> dict[str, Any]:
        limits = ("steps_to_live", "steps_to_live_l2reg", "l2reg_theta", "max_keys")
        arguments = {
            name: getattr(self, name) for name in limits if getattr(self, name) is not None
        }
        if self.policy is not None:
            arguments |= self.policy.get_config()
            arguments["policy_rule"] = arguments.pop("rule")
        arguments["spaces"] = self.spaces
        return arguments | {"value_dtype": self.value_dtype, "num_shards": self.partition_num}

    def of_shard(self, index: int) -> "TableOptions":
        """Those of one shard, when it is a table of its own on a server."""
        max_keys = self.max_keys and (self.max_keys + index) // self.partition_num
        return replace(self, partition_num=1, max_keys=max_keys)
