"""What the choice of an executable depends on."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from hal.base import Array, DType
from hal.core import Layout, Shape, Tensor

Feeds: TypeAlias = Mapping[str, Array | Tensor]

_MOST_INTEGERS = 64  # Of a tensor whose elements are an argument each.


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


class Arguments(NamedTuple):
    key: Hashable
    """All that must be equal for two calls to share an executable."""
    numbers: tuple[Any, ...]
    """All else. These go to the bytecode."""

    @classmethod
    def of_inputs(cls, feeds: Mapping[str, Any], caches: tuple[int, ...] = ()) -> "Arguments":
        """The numbers are the inputs' extents in the order of their names, and then the caches'."""
        key: list[Hashable] = []
        numbers: list[int] = []
        for name in sorted(feeds):
            if (x := feeds[name]) is None or type(x) is list:
                key.append((name, x is None))
            else:
                dtype = x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")
                key.append((name, dtype, len(x.shape)))
                numbers += x.shape
        return cls(tuple(key), (*numbers, *caches))

    @classmethod
    def of_all(cls, inputs: Mapping[str, Any], caches: Collection[str]) -> "Arguments":
        """The same, where the caches are among the inputs."""
        extents = tuple(extent for name in caches for extent in inputs[name].shape)
        return cls.of_inputs({name: x for name, x in inputs.items() if name not in caches}, extents)

    @classmethod
    def of_values(cls, values: Array) -> "Arguments":
        """For the elements that a segment has computed, on which the next one depends."""
        if are_numbers(values.dtype, values.size):
            return cls(values.shape, tuple(map(int, values.ravel().tolist())))
        return cls(values.shape, (values.tobytes(),))


def are_numbers(dtype: DType, count: int) -> bool:
    """Whether elements are an argument each, and not one string of bytes together."""
    return count <= _MOST_INTEGERS if dtype.kind in "iu" else (dtype.kind, count) == ("b", 1)


def layouts_of(feeds: Mapping[str, Shaped]) -> dict[str, Layout]:
    return {name: Layout.dense(feed.shape, feed.dtype) for name, feed in feeds.items()}
