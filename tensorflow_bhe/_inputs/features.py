"""Named features: what each one is, and how its IDs become keys that no other has."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tensorflow_bhe._inputs.arguments import as_combiner, as_mask_value
from tensorflow_bhe._inputs.keys import known_string_keys
from tensorflow_bhe._ops.native import core

MAX_FEATURES = 4096
_HALF_SPACE = 2 ** (core.SPACE_BITS - 1)
# Where two spaces overlap, a key this near an origin is taken for that space's small integer.
_SMALL_IDS = 2**32


@dataclass(frozen=True)
class Feature:
    """One named input of a layer, as in `features={"user": bhe.Feature()}`.

    Args:
        space: Features of one space share their IDs, and so their vectors. By default a feature's
            space is its own name.
        combiner: `"sum"`, `"mean"`, `"sqrtn"` or `"max"` pools the last axis of its IDs. By default
            it is the layer's.
        mask_value: The ID that stands for padding or a missing value. It reads as zeros, and is
            neither pooled nor trained. By default it is the layer's.

    Example:
        >>> history = bhe.Feature(space="item", combiner="mean", mask_value=-1)
        >>> features = {"item": bhe.Feature(), "history": history}
        >>> layer = bhe.layers.AdaptiveEmbedding(8, "64KB", features=features)
        >>> vectors = layer({"item": tf.constant([7]), "history": tf.constant([[7, -1]])})
        >>> bool(tf.reduce_all(vectors["item"] == vectors["history"]))
        True
    """

    space: str | None = None
    combiner: str | None = None
    mask_value: int | str | None = None

    def __post_init__(self) -> None:
        if self.space is not None:
            _check_name("space", self.space)
        as_combiner(self.combiner)
        object.__setattr__(self, "mask_value", as_mask_value(self.mask_value))


def _check_name(what: str, name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} = {name!r} is a {type(name).__name__}; use a string")
    if not name:
        raise ValueError(f"{what} is empty; use a name")


def _pairs(features: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(features, Mapping):
        yield from features.items()
    elif isinstance(features, str | bytes) or not hasattr(features, "__iter__"):
        raise TypeError(
            f"features = {features!r}; use a list of names, or a dict from each name to a "
            "bhe.Feature"
        )
    else:
        for each in features:
            if isinstance(each, Mapping):  # From a config.
                yield each["name"], Feature(**{k: v for k, v in each.items() if k != "name"})
            else:
                yield each if isinstance(each, tuple) else (each, Feature())


class Features(Mapping[str, Feature]):
    """A layer's features, with their defaults filled in. Unlike a dict, Keras leaves it alone."""

    def __init__(
        self, features: Any, combiner: str | None = None, mask_value: int | str | None = None
    ) -> None:
        self._features: dict[str, Feature] = {}
        for name, feature in itertools.islice(_pairs(features), MAX_FEATURES + 1):
            _check_name("a feature's name", name)
            if not isinstance(feature, Feature):
                raise TypeError(f"features[{name!r}] = {feature!r}; use a bhe.Feature(...)")
            if name in self._features:
                raise ValueError(f"features has {name!r} twice; name each once")
            self._features[str(name)] = Feature(
                str(feature.space or name),
                feature.combiner or combiner,
                mask_value if feature.mask_value is None else feature.mask_value,
            )
        if not 1 <= len(self) <= MAX_FEATURES:
            problem = "is empty" if not self else f"has more than {MAX_FEATURES:,}"
            raise ValueError(f"features {problem}; name 1 to {MAX_FEATURES:,} in one layer")
        self.spaces = {name: str(feature.space) for name, feature in self.items()}
        # Saved layers depend on this. The difference keeps every space clear of int64's ends.
        hashes = known_string_keys(list(self.spaces.values())).tolist()
        self.origins = {name: x - (x >> 15) for name, x in zip(self, hashes, strict=True)}

    def __getitem__(self, name: str) -> Feature:
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return repr(self._features)

    def config(self) -> list[dict[str, Any]]:
        return [{"name": name, **asdict(feature)} for name, feature in self.items()]

    def check_known(self, name: Any, where: str) -> None:
        if isinstance(name, str) and name in self:
            return
        close = difflib.get_close_matches(str(name), self, 1)
        raise ValueError(
            f"{where} has no feature {name!r}; its features are {', '.join(map(repr, self))}"
            + "".join(f". Is it {each!r}?" for each in close)
        )

    def key_ranges(self) -> dict[str, range]:
        """The keys of each feature's space. Where two overlap, each gets the nearer keys."""
        origins = sorted(set(self.origins.values()))
        borders = [-(2**63), *((a + b) // 2 for a, b in itertools.pairwise(origins)), 2**63]
        ranges = {
            origin: range(max(origin - _HALF_SPACE, low), min(origin + _HALF_SPACE, high))
            for origin, (low, high) in zip(origins, itertools.pairwise(borders), strict=True)
        }
        return {name: ranges[origin] for name, origin in self.origins.items()}

    def doubtful_ranges(self) -> dict[str, list[range]]:
        """For each feature that has any, the keys that could be its own or another space's."""
        origins = sorted(set(self.origins.values()))
        doubtful: dict[int, list[range]] = {}
        for low, high in itertools.pairwise(origins):
            start, stop = high - _HALF_SPACE, low + _HALF_SPACE
            ends = start, low - _SMALL_IDS, low + _SMALL_IDS, high - _SMALL_IDS, high + _SMALL_IDS
            for a, b in zip(ends[::2], (*ends[1::2], stop), strict=True):
                if keys := range(max(a, start), min(b, stop)):
                    doubtful.setdefault(low, []).append(keys)
                    doubtful.setdefault(high, []).append(keys)
        return {name: doubtful[x] for name, x in self.origins.items() if x in doubtful}
