"""Expressions and calls. Their operands are evaluated from left to right."""

from collections.abc import Sequence
from typing import Any

from pycparser import c_ast

from hal.kernels.language import library
from hal.kernels.language.arithmetic import COMPARISONS, binary, converted, unary
from hal.kernels.language.declarations import Declarations, assignments
from hal.kernels.language.frame import Access, CFunction, Value, Variable, literal
from hal.kernels.language.places import WHERE, Element, Place, element, moved
from hal.kernels.language.sections import LineError
from hal.kernels.language.types import BOOL, INT, LONG, VOID, Array, Number, Pointer, Type, common

_LONGEST_CHAIN = 16  # Compilers limit how deep brackets nest.
_ATOMICS = {"atomic_add": 2, "atomic_min": 2, "atomic_max": 2, "atomic_cas": 3}
"""The number of arguments of each atomic function."""
_PROVABLE_AXES = 31


class Expressions(Declarations):
    def value(self, node: Any) -> Value:
        if node.coord:
            self.line = node.coord.line
        return self.enclosed(lambda: self._value(node))

    def condition(self, node: Any) -> Value:
        return converted(self, self.value(node), BOOL)

    def operands(self, nodes: Sequence[Any]) -> list[Value]:
        before = self.effects
        values = [self.value(node) for node in nodes]
        if any(one.type == VOID for one in values):
            raise LineError("a function that returns nothing gives no value")
        return values if self.effects == before else list(map(self.held, values))

    def _value(self, node: Any) -> Value:
        match node:
            case c_ast.Constant():
                return library.parsed_literal(self, node.value, node.type)
            case c_ast.ID() if isinstance(known := self.names.get(node.name), Variable):
                if known.constant is not None and isinstance(known.type, Number):
                    return literal(known.constant, known.type)
                if known.axis is not None:
                    return Value(known.code, known.type, axis=known.axis)
            case c_ast.ID() if node.name not in self.setting.operands:
                if constant := library.named_constant(self, node.name):
                    return constant
            case c_ast.BinaryOp():
                return self._chain(node)
            case c_ast.UnaryOp() if node.op != "*":
                return self._unary(node.op, node.expr)
            case c_ast.Assignment():
                return self._assigned(node.lvalue, node.op[:-1], node.rvalue)
            case c_ast.TernaryOp():
                return self._choice(self.condition(node.cond), node.iftrue, node.iffalse)
            case c_ast.Cast():
                kind, value = self.type_of(node.to_type), self.value(node.expr)
                if kind == VOID:
                    return Value(f"((void){value.code})", VOID)
                return converted(self, value, kind)
            case c_ast.ExprList():
                for one in node.exprs[:-1]:
                    self.steps.append(self.value(one).code)
                return self.value(node.exprs[-1])
            case c_ast.FuncCall():
                return self._call(node)
            case c_ast.ID() | c_ast.UnaryOp() | c_ast.ArrayRef() | c_ast.StructRef():
                pass
            case _ if not isinstance(node, c_ast.CompoundLiteral):
                raise LineError("a portable kernel has no such expression")
        return self._place(node).read(self)

    def _chain(self, node: Any) -> Value:
        """A loop, since a sum of many terms is a deep tree."""
        links = []
        while isinstance(node, c_ast.BinaryOp):
            links.append(node)
            node = node.left
        before = self.effects
        left = self.value(node)
        for count, link in enumerate(reversed(links), start=1):
            if link.op in ("&&", "||"):
                left = self._logical(link.op, converted(self, left, BOOL), link.right)
            else:
                right = self.value(link.right)
                if self.effects != before and VOID not in (left.type, right.type):
                    left, right = self.held(left), self.held(right)
                left = self._binary(link.op, left, right)
            left = left if count % _LONGEST_CHAIN else self.held(left)
        return left

    def _logical(self, sign: str, a: Value, node: Any) -> Value:
        with self.branch(a, taken_if=sign == "&&"):
            b = self.condition(node)
        if a.constant is not None and b.constant is not None:
            return binary(self, sign[0], a, b)
        return Value(f"({a.code} {sign} {b.code})", INT)

    def _binary(self, sign: str, left: Value, right: Value) -> Value:
        if sign == "+" and isinstance(right.type, Pointer):
            left, right = right, left
        if not isinstance(left.type, Pointer):
            return binary(self, sign, left, right)
        if sign in ("+", "-") and isinstance(right.type, Number):
            return moved(self, left, unary(self, sign, converted(self, right, LONG)))
        if sign not in COMPARISONS and sign != "-":
            raise LineError(f"{sign} takes numbers, not a pointer")
        kind = Pointer(left.type.target, is_const=True)
        p, q = (self.held(converted(self, one, kind)).code for one in (left, right))
        if sign in ("==", "!="):
            return Value(f"(({p}.start == {q}.start && {p}.at == {q}.at) {sign} 1)", INT)
        result = binary(self, sign, Value(f"{p}.at", LONG), Value(f"{q}.at", LONG))
        stride = literal(kind.target.flattened[1])
        return binary(self, "/", result, stride) if sign == "-" else result

    def _unary(self, sign: str, node: Any) -> Value:
        if sign == "sizeof":
            return literal(self._type_without_decay(node).size, LONG.unsigned)
        if sign == "&" and isinstance(node, c_ast.ArrayRef):  # This may be one past the end.
            return self._binary("+", *self.operands([node.name, node.subscript]))
        if sign == "&":
            self.findings.features.add("arrays")
            place = self._place(node)
            if place.root:
                self.findings.assigned.add((self.section.label, place.root.code))
            return place.pointer(place.type)
        if sign.endswith(("++", "--")):
            return self._assigned(node, sign[-1], None, gives_old=sign.startswith("p"))
        if sign not in "+-~!":
            raise LineError(f"a portable kernel has no {sign}")
        return unary(self, sign, self.value(node))

    def _type_without_decay(self, node: Any) -> Type:
        if isinstance(node, c_ast.Typename):
            return self.type_of(node)
        return self.enclosed(lambda: Value("", self._place(node).type)).type

    def _choice(self, condition: Value, *nodes: Any) -> Value:
        with self.branch(condition, taken_if=True):
            yes = self.value(nodes[0])
        with self.branch(condition, taken_if=False):
            no = self.value(nodes[1])
        kind = no.type if isinstance(no.type, Pointer) and no.type.is_const else yes.type
        if isinstance(yes.type, Number):
            kind = common(yes.type, no.type) if isinstance(no.type, Number) else no.type
        yes, no = converted(self, yes, kind), converted(self, no, kind)
        if condition.constant is not None:
            return yes if condition.constant else no
        return Value(f"({condition.code} ? {yes.code} : {no.code})", kind, root=yes.root or no.root)

    def _assigned(self, target: Any, sign: str, node: Any, *, gives_old: bool = False) -> Value:
        """`target = node`, or with a sign as in `+=`. Without a node, the operand is 1."""
        place: Place | Element
        if isinstance(target, c_ast.FuncCall):
            place = self._indexed(target, "update" if sign else "write")
        else:
            place = self._place(target)
        value = self.operands([node])[0] if node else literal(1)
        if sign:
            old = self.held(place.read(self))
            value = self._binary(sign, old, value)
        self.effects += 1
        written = place.write(self, converted(self, value, place.type))
        if not gives_old:
            return written
        self.steps.append(written.code)
        return old

    def _place(self, node: Any) -> Place:
        """The place that a node names, whose indices are evaluated now."""
        match node:
            case c_ast.ID() if isinstance(known := self.names.get(node.name), Variable):
                if node.name.endswith("_shape") and known.code.startswith("hal_args"):
                    self.findings.features.add("shapes")
                return Place.of(known.code, known.type, known, known.is_const)
            case c_ast.ID() if node.name in self.setting.operands:
                raise LineError(f"{node.name} is indexed with round brackets, as in {node.name}(i)")
            case c_ast.ID() if not library.named_constant(self, node.name):
                raise LineError(f"{node.name} is not declared")
            case c_ast.UnaryOp() if node.op == "*":
                return self._element(node.expr, None)
            case c_ast.ArrayRef():
                return self._element(node.name, node.subscript)
            case c_ast.StructRef():
                is_direct = node.type == "."
                whole = self._place(node.name) if is_direct else self._element(node.name, None)
                return whole.member(node.field.name)
            case c_ast.CompoundLiteral():
                kind, parts = self.initialised(self.type_of(node.type), node.init)
                code = self.temporary(kind)
                if not isinstance(kind, Array):
                    self.steps.append(f"{code} = {self.temporary(kind)}")
                self.steps += assignments(code, parts)
                return Place.of(code, kind, None, is_const=True)
        value = self.value(node)
        if value.type == VOID:
            raise LineError("a function that returns nothing gives no value")
        self.steps.append(f"{(code := self.temporary(value.type))} = {value.code}")
        return Place.of(code, value.type, None, is_const=True)

    def _element(self, array: Any, subscript: Any) -> Place:
        is_place = isinstance(array, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef)
        whole = self._place(array) if is_place else None
        pointer = whole.read(self) if whole else self.held(self.value(array))
        name = whole.root.name if whole and whole.root else "the array"
        if not isinstance(pointer.type, Pointer):
            hint = f"; with index=, write {name}(i)" * (name in self.setting.operands)
            raise LineError(f"{pointer.type.described} has no elements{hint}")
        pointer = pointer if pointer.span else self.held(pointer)
        index = self.value(subscript) if subscript else literal(0)
        if whole and isinstance(whole.type, Array) and index.constant is not None:
            length = whole.type.length
            if not 0 <= index.constant < length and self.is_reachable and not self.setting.is_draft:
                raise LineError(f"{name} has {length} elements, so none is at {index.constant}")
        return element(self, pointer, index)

    def _call(self, node: Any) -> Value:
        """Whatever has the form of a call: tensors' elements, atomics, helpers and the library."""
        name, nodes = _name(node), _arguments(node)
        if name in self.helpers:
            return self._helper(name, self.helpers[name], self.operands(nodes))
        if (operand := self.setting.operands.get(name)) and operand.role == "input":
            return self._read(node)
        if operand and operand.role != "value":
            return self._indexed(node, "read").read(self)
        if name in _ATOMICS:
            return self._atomic(name, nodes)
        if name == "HAL_UNCHECKED":  # For built-in operators, whose indices are known to fit.
            return self._read(nodes[0], is_trusted=not self.setting.is_checked)
        if name == "printf":
            values = iter(self.operands([one for one in nodes if not _is_string(one)]))
            return library.printed(
                self, [x.value if _is_string(x) else next(values) for x in nodes]
            )
        if name == "barrier" and self.setting.is_group and self.function.result is None:
            library.check_count(name, nodes, 0)
            if self.is_in_each:
                raise LineError("barrier() cannot stand inside each()")
            return Value("HAL_SYNCHRONIZE()", VOID)
        if operand and not library.has_function(name):
            raise LineError(f"without index=, {name} is a plain value")
        if name == self.function.name:
            raise LineError(f"{name} calls itself, but a helper has no prototype and no recursion")
        return library.called(self, name, self.operands(nodes))

    def _indexed(self, node: Any, kind: str) -> Element:
        """The element of an output or a shared array that a call names, for a kind of access."""
        name = _name(node)
        if (operand := self.setting.operands.get(name)) is None:
            raise LineError(f"{name}() is no element of an output or a shared array")
        if operand.role in ("input", "value"):
            raise LineError(f"{name} is an input; make it an output")
        if self.function.result is not None:
            raise LineError(f"a helper can index only inputs, not {name}")
        if kind != "read" and self.setting.is_group and not self.is_in_each:
            raise LineError(f"{name} can be written only inside each()")
        access = {"read": "HAL_READ", "atomic": "HAL_ATOMIC"}.get(kind, "HAL_WRITE")
        where = Value(f"hal_place_{name}(hal_args, {access}, {self._indices(node, kind)})", WHERE)
        return Element(name, operand.type, self.held(where).code)

    def _read(self, node: Any, *, is_trusted: bool = False) -> Value:
        name, indices = _name(node), self._indices(node, "read", is_trusted=is_trusted)
        return Value(f"{name}_read(hal_args, {indices})", self.setting.operands[name].type)

    def _indices(self, node: Any, kind: str, *, is_trusted: bool = False) -> str:
        """An access's indices as C, after a mask of the axes that need no bounds check."""
        name, line, indices = _name(node), self.line, self.operands(_arguments(node))
        self.findings.accesses.append(Access(name, kind, len(indices), self.section, line))
        proven = 0
        for axis, index in enumerate(indices[:_PROVABLE_AXES]):
            claim = (name, axis, index.axis, index.constant)
            self.findings.claims[claim] = None
            if self.setting.operands[name].role == "input" and not is_trusted:
                self.findings.reads.add(claim)
            proven |= (is_trusted or claim in self.setting.proven) << axis
        return ", ".join([str(proven), *(converted(self, one, LONG).code for one in indices)])

    def _atomic(self, name: str, nodes: list[Any]) -> Value:
        library.check_count(name, nodes, _ATOMICS[name])
        if not isinstance(nodes[0], c_ast.FuncCall):
            hint = "; leave out the &" * (getattr(nodes[0], "op", "") == "&")
            raise LineError(f"{name} takes an element itself, as in {name}(out(k), v){hint}")
        target = self._indexed(nodes[0], "atomic")
        values = [converted(self, one, target.type).code for one in self.operands(nodes[1:])]
        passed = ", ".join([f"HAL_{name.upper()}", target.where, *values, "0"][:4])
        self.effects += 1
        return Value(f"hal_atomic_{target.name}({passed})", target.type)

    def _helper(self, name: str, helper: CFunction, values: list[Value]) -> Value:
        library.check_count(name, values, len(helper.parameters))
        values = [converted(self, *pair) for pair in zip(values, helper.parameters, strict=True)]
        for one in values if helper.writes else ():
            if isinstance(one.type, Pointer) and not one.type.is_const:
                self.note_write(one.root, is_through_pointer=True)
        self.reserve(helper.nbytes)
        self.effects += helper.has_effects
        self.function.has_effects |= helper.has_effects
        passed = ", ".join(["hal_args", *(one.code for one in values)])
        return Value(f"{helper.code}({passed})", helper.result or VOID)


def _name(node: Any) -> str:
    if not isinstance(node, c_ast.FuncCall) or not isinstance(node.name, c_ast.ID):
        raise LineError("only a name can be called")
    return str(node.name.name)


def _arguments(node: Any) -> list[Any]:
    return list(node.args.exprs) if node.args else []


def _is_string(node: Any) -> bool:
    return isinstance(node, c_ast.Constant) and node.value.startswith('"')
