"""Running a model: looking up the executable of each segment, binding it and starting it."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeAlias, TypeVar

from hal.base import ErrorBoundary
from hal.core import Device, Layout, Queue
from hal.runtime.arena import Arena
from hal.runtime.arguments import Arguments, Feeds, Shaped
from hal.runtime.bytecode import Registers
from hal.runtime.caches import NO_CACHES, Caches
from hal.runtime.executable import Entry, Executable
from hal.runtime.plan import Plan
from hal.runtime.spare_queues import return_with, take_queue

P = TypeVar("P", bound=Plan)
Only: TypeAlias = tuple[str, ...] | None
"""The tensors to compute in place of the model's outputs."""

KEPT = 16  # Executables and plans, for each segment.


class Instance:
    """What one caller needs to run executables."""

    def __init__(self, queue: Queue) -> None:
        self.queue, self.arena = queue, Arena(queue)
        self.plans: OrderedDict[Any, Any] = OrderedDict()
        """The recent ones. They are dropped when a buffer moves."""


class Evaluation(Generic[P]):
    """One pass through a model, or through the body of one of its loops."""

    def __init__(
        self, only: Only, watcher: Callable[[P], None] | None = None, lends: Collection[str] = ()
    ) -> None:
        self.only, self.watcher, self.lends = only, watcher, lends
        """The watcher sees each plan once it has started, and may run its kernels again."""
        self.fed: dict[str, Any] = {}
        """All that its segments have been fed."""


class Runner(ABC, Generic[P]):
    """Gives each caller an instance of its own. All share the executables and the weights.

    A subclass says where an executable comes from that is not known yet: a compiler, or a file.
    """

    def __init__(self, device: Device, plans: type[P], caches: Mapping[str, int]) -> None:
        self.device, self._plans = device, plans
        self.caches = caches
        """The growing axis of each input that must be fed as one of `Caches`."""
        self._boundary, self._idle = ErrorBoundary(device.info.spec), list[Instance]()
        self._segments = 1
        """How many a pass has had at most."""

    @abstractmethod
    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        """What an evaluation would give, found without running a kernel."""

    @abstractmethod
    def _entry(self, only: Only) -> Entry: ...

    @abstractmethod
    def _missing(
        self, entry: Any, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> Iterator[Executable]:
        """Yield further executables of an entry until one takes the arguments, or else raise."""

    @contextmanager
    def evaluation(
        self,
        feeds: Feeds,
        only: Only = None,
        watcher: Callable[[P], None] | None = None,
        caches: Caches = NO_CACHES,
        lends: Collection[str] = (),
    ) -> Iterator[P]:
        """The last plan, started as by `Plan.start`. Its outputs lack what was not computed."""
        if only is not None:
            feeds, caches = {**feeds, **caches.tensors()}, NO_CACHES
        with self._instance() as instance:
            evaluation = Evaluation(only, watcher, lends)
            yield self._run(instance, self._entry(only), feeds, evaluation, caches)

    def _run(
        self,
        instance: Instance,
        entry: Entry,
        feeds: Mapping[str, Any],
        evaluation: Evaluation[P],
        caches: Caches = NO_CACHES,
    ) -> P:
        plan = self._first(instance, entry, feeds, evaluation.only, caches)
        while True:
            plan.start(feeds, evaluation.lends)
            evaluation.lends = ()  # A later segment may find its results in the arena already.
            evaluation.fed.update(feeds)
            if evaluation.watcher:
                evaluation.watcher(plan)
            if (following := plan.executable.following) is None:
                return plan
            self._segments = max(self._segments, following.depth + 1)
            plan.queue.synchronize()
            arguments, feeds = self._between(plan, evaluation)
            plan = self._plan(instance, (evaluation.only, plan.token, arguments), following, plan)

    def _between(self, plan: P, evaluation: Evaluation[P]) -> tuple[Arguments, Mapping[str, Any]]:
        """The arguments and the feeds of the segment after a plan that has finished."""
        (values,) = plan.download().values()
        return Arguments.of_values(values), {}

    def _first(
        self, instance: Instance, entry: Entry, feeds: Mapping[str, Any], only: Only, caches: Caches
    ) -> P:
        if caches.blocks and caches.blocks != instance.arena.borrowed:
            instance.plans.clear()
            instance.arena.borrow(caches.blocks)
        arguments = Arguments.of_inputs(feeds, caches.extents)
        return self._plan(instance, (only, entry, arguments), entry, None)

    def _plan(
        self, instance: Instance, key: tuple[Only, object, Arguments], entry: Entry, last: P | None
    ) -> P:
        if (plan := instance.plans.get(key)) is None:
            earlier = last.variables if last else {}
            executable, registers = self._find(entry, key[2], earlier)
            if lacking := instance.arena.lacking(executable, registers):
                instance.plans.clear()
                instance.arena.grow(lacking)
            plan = self._plans(executable, registers, earlier, instance.arena)
            instance.plans[key] = plan
            if len(instance.plans) > KEPT * self._segments:
                instance.plans.popitem(last=False)
        instance.plans.move_to_end(key, last=key[0] is None)  # Those of `read` go first.
        return plan

    def _find(
        self, entry: Entry, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> tuple[Executable, Registers]:
        """The executable for some arguments, and the registers that its bytecode leaves."""
        for some in (entry.executables, self._missing(entry, arguments, earlier)):
            for one in some:
                if one.key == arguments.key and (own := one.bytecode.run(arguments[1], earlier)):
                    entry.executables = (one, *(x for x in entry.executables if x is not one))
                    return one, own
        raise AssertionError("an executable refuses the sizes that it was made for")

    @contextmanager
    def _instance(self) -> Iterator[Instance]:
        """One that no other caller has meanwhile."""
        instance = self._take()
        try:
            with self._boundary:
                yield instance
        finally:
            with self._boundary:
                instance.queue.synchronize()
            self._idle.append(instance)

    def _take(self) -> Instance:
        with suppress(IndexError):
            return self._idle.pop()
        return_with(instance := Instance(take_queue(self.device)), instance.queue)
        return instance
