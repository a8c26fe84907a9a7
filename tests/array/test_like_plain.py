"""A function under `hal.jit` gives what it gives without, whatever it reads and assigns to."""

import gc
import textwrap
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import hal
from hal import array as xp

PRELUDE = """
import collections, copy, dataclasses, fractions, functools, math, numbers, types, typing
import numpy as np
x = make(np.float32([1, 2, 3]))
"""

PROGRAMS = {
    "an attribute changes": """
        class Body:
            u, dt = make(np.float32([0])), 1
            @jit
            def step(s): s.u += s.dt
        s = Body(); s.step(); s.dt = 10; s.step(); del s.dt; Body.dt = 100; s.step(); note(s.u)
    """,
    "an attribute is assigned": """
        class Net:
            @jit
            def step(self, x):
                self.w, self.last = self.w - x, x
                return self.w
        net = Net(); net.w = x * 0
        for _ in range(4): note(net.step(x), net.w, net.last is x)
        net.w = net.w * 5; note(net.step(x))
    """,
    "a global changes between sizes": """
        rate = 0.1; f = jit(lambda x: x * rate)
        for rate in (0.1, 10, 0.0, -0.0, 10): note(1 / f(x), f(x[:1]))
    """,
    "a closure counts": """
        def counter():
            n = 0
            def f(x):
                nonlocal n
                n += 1
                return x * n
            return jit(f)
        f = counter()
        for _ in range(12): note(f(x))
    """,
    "a helper reads a global, through a property and a partial": """
        gain = 2
        class Layer:
            @property
            def scale(self): return gain * self.own
            def __call__(self, x, shift): return x * self.scale + shift
        layer = Layer(); layer.own = 1; apply = functools.partial(layer, shift=1)
        f = jit(lambda x: apply(x))
        note(f(x)); gain = 3; note(f(x)); layer.own = x; note(f(x)); layer.own = -x; note(f(x))
    """,
    "containers change and are assigned to": """
        config, history, state = {"lr": [1.0]}, [], {"w": [x + 0, x + 1]}
        @jit
        def f(state, x):
            state["w"][0] = state["w"][0] - config["lr"][0] * x
            state["old"] = state["w"].pop(); state["w"].append(x * 2)
            history.append(x.sum())
        for k in range(4): f(state, x); config["lr"][0] = k // 2; note(*state["w"], state["old"])
        note(*history)
    """,
    "a list of parameters is replaced": """
        model = types.SimpleNamespace(params=[x + 0, x[::-1] + 0])
        @jit
        def step(model, rate): model.params = [p - rate * p for p in model.params[::-1]]
        first = model.params
        for rate in (0.5, 0.25, 2.0): step(model, rate); note(*model.params, *first)
    """,
    "arrays, sets and slots change": """
        table, allowed = np.float32([1, 2, 3]), {3}
        class Box: __slots__ = ("x",)
        @jit
        def f(box):
            table[0] += 1
            box.x = box.x + make(table) * (len(box.x) in allowed)
        box = Box(); box.x = x
        for k in range(4): f(box); note(box.x); table[0] = 1; allowed ^= {3}
    """,
    "attributes are found by computed names": """
        options = types.SimpleNamespace(a1=1, a2=2)
        f = jit(lambda x: x * sum(getattr(options, f"a{k}") for k in (1, 2)))
        note(f(x)); options.a2 = 7; note(f(x))
    """,
    "functions and dataclasses are arguments": """
        @dataclasses.dataclass
        class Batch:
            x: object
        f = jit(lambda g, batch: g(batch.x))
        for k in (1, 2, 2): note(f(lambda y: y * k, Batch(x + k)))
    """,
    "random numbers are drawn": """
        np.random.seed(0); generator, counts = np.random.default_rng(0), iter(range(9))
        for f in map(jit, [lambda x: x * np.random.rand(), lambda x: x * generator.random(),
                           lambda x: x * next(counts)]):
            note(f(x), f(x))
    """,
    "an object has a library's base, and a module is imported": """
        import sys, pluggy
        class Bar(pluggy.HookimplMarker):
            def scaled(self, x): return x * self.n
        sys.modules["knobs"] = knobs = types.ModuleType("knobs"); knobs.gain = 1
        def f(x, bar):
            import knobs
            return bar.scaled(x) * knobs.gain
        f, bar = jit(f), Bar("")
        for bar.n, knobs.gain in [(1, 1), (2, 1), (2, 3)]: note(f(x, bar))
        del sys.modules["knobs"]
    """,
    "tensors and containers keep their identity": """
        class Momentum:
            @jit
            def step(self, p, g): self.m[p] = self.m.get(p, 0) * 0.5 + g; p -= self.m[p]
        s, p, both = Momentum(), x + 0, [x + 0]; s.m = {}
        @jit
        def twice(a, b, q, k): a[0] = a[0] + (q is k); return b[0] * 1, a
        for _ in range(3):
            s.step(p, x); y, same = twice(both, both, x, x); note(p, y, same is both)
    """,
    "a list is passed twice, after two that were apart": """
        @jit
        def f(a, b): a[0] = a[0] + 1; return b[0] * 1
        y = x + 0; a, b = [y], [y]
        for other in (b, a, b, a): a[0] = y[...]; note(f(a, other))
    """,
    "scalars go in and come out": """
        @jit
        def f(e, x): e += 1; return e, x[0]
        for e in (x.sum(), x[1], make(np.float32(5))):
            y, z = f(e, x); kept = z; z += 1; note(e, y, kept)
    """,
    "classes and code change": """
        class Pair(typing.NamedTuple):
            w: object
            def go(self, x): return self.w * x * gain
        class Base: training = True
        class Drop(Base):
            def __call__(self, x): return x * self.training
        def helper(x): return x + 1
        f, drop, gain = jit(lambda p, x: helper(drop(p.go(x)))), Drop(), 1
        for change in ["", "gain = 2", "Drop.training = False", "drop.__dict__ = {'training': 3}",
                       "helper.__code__ = (lambda x: -x).__code__"]:
            exec(change); note(f(Pair(x), x), f(Pair(x), x))
    """,
    "defaults change": """
        def helper(x, gain=1, *, shift=0): return x * gain + shift
        f = jit(lambda x: helper(x))
        for change in ["", "helper.__defaults__ = (2,)", "helper.__kwdefaults__['shift'] = 5",
                       "helper.__kwdefaults__ = {'shift': x}"]:
            exec(change); note(f(x), f(x))
    """,
    "an object changes its class, or trades one attribute for another": """
        class Warm: gain = 1
        class Cold: gain = -1
        phase = Warm(); phase.unread = 0
        f = jit(lambda x: x * phase.gain)
        for change in ["", "phase.__class__ = Cold", "del phase.unread; phase.gain = 7"]:
            exec(change); note(f(x), f(x))
    """,
    "a tensor is passed twice, after two equal views": """
        f = jit(lambda a, b: a * (1 + (a is b)))
        note(f(x, x[...]), f(x, x), f(x, x[...]))
    """,
    "new objects and caches are kept": """
        box, table = types.SimpleNamespace(), functools.cache(lambda n: make(np.ones(n, "f")))
        @jit
        def f(x):
            box.state = types.SimpleNamespace(w=x * 2)
        g = jit(lambda x: x + table(len(x)))
        for _ in range(3): f(x); note(box.state.w, g(x), table(3))
    """,
    "a shape is a key": """
        sums = {}
        @jit
        def f(x): sums[x.shape] = sums.get(x.shape, 0) + x
        for y in (x, x[:2], x): f(y); note(*sums.values(), sum(sums, ()))
    """,
    "threads assign to their own keys": """
        import threading
        out = {k: x for k in range(3)}
        @jit
        def add(k, x): out[k] = out[k] + x
        threads = [threading.Thread(target=lambda k=k: [add(k, x) for _ in range(20)]) for k in out]
        [one.start() for one in threads]; [one.join() for one in threads]; note(*out.values())
    """,
    "a failure keeps what came before it": """
        box = types.SimpleNamespace(w=x)
        def f(x): box.w = x * 2; 1 / 0
        try: jit(f)(x)
        except ZeroDivisionError: note(box.w + 1)
    """,
}
QUESTIONS = """n in {3, 4}; x.shape in {(3,)}
{3: 10.0}.get(n, 1.0); {2.5: 1}.get(s, 0); [5, 6, 7, 8][n]
isinstance(s, (int, float)); isinstance(s, numbers.Real); np.isscalar(s); np.isscalar(n * 2)
isinstance(n, int); isinstance(n / 2, float); type(n) is int; type(s) is float; (n - 1).bit_length()
round(n); 1 << n; n & 7; 4 | n; n ^ 1; ~n; +n; divmod(7, n)[1]; divmod(7, s)[0]; s.is_integer()
len(str(s)); len(repr(x.shape)); len(f"{s} {n}"); math.floor(s); copy.copy(n) + 1; hash(s) % 7
n == fractions.Fraction(3); float(s * fractions.Fraction(1, 2)); len({n, 3, x.size})"""


def notes_of(program, device, jit):
    notes = []

    def note(*values):
        notes.append([np.asarray(value).tolist() for value in values])

    exec(PRELUDE + textwrap.dedent(program), {"jit": jit, "make": device.tensor, "note": note})
    return notes


def assert_as_without_jit(program, device):
    np.testing.assert_equal(*(notes_of(program, device, jit) for jit in (hal.jit, lambda f: f)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(device, name):
    assert_as_without_jit(PROGRAMS[name], device)


@pytest.mark.parametrize("question", QUESTIONS.replace("\n", "; ").split("; "))
def test_sizes_and_floats_cannot_be_told_from_numbers(question):
    program = f"""
        @jit
        def f(x, s):
            n = x.shape[0]
            return x * float({question})
        note(f(x, 2.5), f(x[:2], 2.5), f(x, 12.0))
    """
    assert_as_without_jit(program, hal.device("reference"))


def test_steps_that_replace_their_state_share_one_trace_among_objects(capsys):
    class Net:
        def __init__(self):
            self.w, self.unread = xp.zeros(2, device="cpu"), np.random.default_rng()

        @hal.jit
        def step(self, x):
            print("traced")
            assert isinstance(len(x) + x.shape[0], int)
            super().__hash__()
            self.w = self.w - x

    for net in (Net(), Net()):
        for net.unread in range(20):
            net.step(xp.ones(2, device="cpu"))
        assert net.w.numpy().tolist() == [-20, -20]
    assert capsys.readouterr().out == "traced\n"


def test_a_backends_device_and_queue_are_not_looked_into(device, capsys):
    queue = device.default_queue

    @hal.jit
    def filled(x):
        print("traced")
        return x + device.tensor(np.float32([queue.device.memory_stats().peak >= 0]))

    kept = [filled(xp.ones(2, device=device)) for _ in range(3)]
    assert [y.numpy().tolist() for y in kept] == [[2, 2]] * 3
    assert capsys.readouterr().out == "traced\n"


def test_function_that_cannot_be_fused_says_so_once(caplog):
    x, steps = xp.ones(2, device="cpu"), []
    count = hal.jit(lambda x: steps.append(None) or x * len(steps))
    assert [float(count(x)[0]) for _ in range(600)] == list(range(1, 601))
    (warning,) = caplog.messages
    assert "step by step" in warning


@pytest.mark.parametrize("is_frozen", [True, False])
def test_argument_and_its_tensors_die(is_frozen):
    @dataclass(frozen=is_frozen, eq=is_frozen)
    class Batch:
        x: hal.Tensor

    total, batch = hal.jit(lambda batch: batch.x.sum()), Batch(xp.ones(4, device="cpu"))
    assert [float(total(batch)) for _ in range(3)] == [4] * 3
    memory = weakref.ref(batch.x.allocation)
    del batch
    gc.collect()
    assert memory() is None


def test_model_that_refers_to_itself_dies_with_its_frozen_weights():
    class Model:
        @hal.jit
        def forward(self, x):
            return self.act(x * self.w)

        def double(self, x):
            return 2 * x

    model, device = Model(), hal.device("cpu")
    model.act, model.w = model.double, device.tensor(np.ones(1 << 18, "f")).freeze()
    assert float(model.forward(xp.ones(1, device=device))[0]) == 2
    memory = weakref.ref(model.w.allocation)
    del model
    gc.collect()
    assert memory() is None
