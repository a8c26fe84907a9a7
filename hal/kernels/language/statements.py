"""Statements and helper functions: the translation of a whole kernel."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pycparser import c_ast

from hal.kernels.language.arithmetic import converted, integer
from hal.kernels.language.expressions import Expressions
from hal.kernels.language.frame import CFunction, Findings, Setting, Variable, literal
from hal.kernels.language.parsing import EACH, parse
from hal.kernels.language.sections import LineError, Section
from hal.kernels.language.types import LONG, NAMED_TYPES, VOID, Array, Pointer, Type


def translate(
    setting: Setting, helpers: Section, sections: Mapping[Section, Sequence[Variable]]
) -> Findings:
    """Translate a kernel. Each section comes with the variables that the C around it declares."""
    taken = {*setting.operands, *(one.name for some in sections.values() for one in some)}
    types: dict[str, Type] = {"real": setting.real, **NAMED_TYPES}
    types |= {f"{name}_value": operand.type for name, operand in setting.operands.items()}
    types = {name: kind for name, kind in types.items() if name not in taken}
    declarations, blocks = parse(helpers, tuple(sections), tuple(types), setting.is_group)
    translator = _Statements(setting, types)
    texts = translator.findings.texts
    texts[helpers.label] = translator.helper_text(helpers, declarations)
    for (section, variables), block in zip(sections.items(), blocks, strict=True):
        texts[section.label] = translator.section_text(section, variables, block)
    return translator.findings


class _Statements(Expressions):
    def __init__(self, setting: Setting, types: Mapping[str, Type]) -> None:
        super().__init__(setting)
        self.names.update(types)
        for name, operand in setting.operands.items():
            if operand.role != "shared":
                shape, code = f"{name}_shape", f"hal_args->hal_named_{name}.shape"
                self.names[shape] = Variable(shape, Array(LONG, operand.rank), code, is_const=True)
        self.names = self.names.new_child()
        self._constants = CFunction()
        """The helpers' constants. Each function declares them, as languages differ on globals."""
        self._loops: list[str] = []
        self._labels: list[dict[str, str]] = []
        """The labels of each block that a goto can leave."""
        self._named_labels: set[str] = set()
        self._passed_labels: set[str] = set()

    def helper_text(self, section: Section, nodes: Iterable[Any]) -> str:
        lines = []
        with self._reading(section):
            for node in nodes:
                self.line, self.function = node.coord.line, self._constants
                if isinstance(node, c_ast.FuncDef):
                    lines.append(self._helper_definition(node))
                    continue
                if not isinstance(node, c_ast.Decl | c_ast.Typedef):
                    raise LineError("helpers= has functions, types and constants")
                code = self.declared(node)
                if code and not self.is_const(node.type):
                    raise LineError(f"points share no variables, so {node.name} must be const")
                self._constants.head.append(code)
        return "\n".join([*self.records, *lines])

    def section_text(self, section: Section, variables: Iterable[Variable], block: Any) -> str:
        with self._reading(section), self.scope():
            self.names.update({one.name: one for one in variables})
            self._begin("", None)
            code = self._statement(block)
        return "\n".join([*self.records, *self.function.head, code])

    @contextmanager
    def _reading(self, section: Section) -> Iterator[None]:
        self.section, self.records = section, []
        try:
            yield
        except LineError as error:
            raise section.error(self.line, str(error)) from None
        except RecursionError:
            raise section.error(self.line, "it is nested too deeply") from None

    def _begin(self, name: str, result: Type | None) -> None:
        self.function = CFunction(name, [*self._constants.head], result, self._constants.nbytes)

    def _helper_definition(self, node: Any) -> str:
        name, signature = node.decl.name, node.decl.type
        result = self.type_of(signature.type)
        if name in self.helpers or isinstance(result, Pointer | Array):
            raise LineError(f"{name} must be defined once, and return no pointer or array")
        self._begin(name, result)
        with self.scope():
            nodes = signature.args.params if signature.args else []
            parameters = [one for one in map(self._parameter, nodes) if one.type != VOID]
            body = self._statement(node.body)
        ending = "" if result == VOID else f"return {self.temporary(result)};"
        self.helpers[name] = function = self.function
        function.code, function.parameters = self.fresh(name), [one.type for one in parameters]
        function.nbytes -= self._constants.nbytes
        listed = "".join(f", {one.type.declaration(one.code)}" for one in parameters)
        head = f"HAL_FUNCTION {result} {function.code}(const hal_arguments* hal_args{listed})"
        return "\n".join([f"{head} {{", *function.head, body, ending, "}"])

    def _parameter(self, node: Any) -> Variable:
        if not isinstance(node, c_ast.Decl | c_ast.Typename):
            raise LineError("each parameter needs a type")
        kind, is_const, name = self.type_of(node.type), self.is_const(node.type), node.name or ""
        if isinstance(kind, Array):
            kind, is_const = Pointer(kind.element, is_const), False
        variable = Variable(name, kind, self.fresh(name), is_const)
        if name:
            self.declare(name, variable)
        return variable

    def _statement(self, node: Any) -> str:
        if node.coord:
            self.line = node.coord.line
        match node:
            case c_ast.Compound():
                return self._block(node.block_items or [])
            case c_ast.Decl() | c_ast.Typedef():
                if (self._named_labels - self._passed_labels) & {*self._labels[-1].values()}:
                    raise LineError("a goto cannot skip a declaration; put it in a block")
                return self.declared(node)
            case c_ast.If():
                return self._if(node)
            case c_ast.For():
                return self._for(node)
            case c_ast.While() if getattr(_listed(node.cond)[0], "name", "") == EACH:
                return self._each(_listed(node.cond)[1:], node.stmt)
            case c_ast.While():
                condition = self.condition(node.cond).code
                return f"while ({condition}) {self._inside('loop', [node.stmt])}"
            case c_ast.DoWhile():
                body = self._inside("loop", [node.stmt])
                return f"do {body} while ({self.condition(node.cond).code});"
            case c_ast.Switch():
                return self._switch(node)
            case c_ast.Break() | c_ast.Continue():
                return self._jump(type(node).__name__.lower())
            case c_ast.Return():
                return self._return(node.expr)
            case c_ast.Goto():
                return self._goto(node.name)
            case c_ast.Label() if node.name in self._labels[-1]:
                self._passed_labels.add(label := self._labels[-1][node.name])
                return f"{label}:; {self._statement(node.stmt) if node.stmt else ''}"
            case c_ast.EmptyStatement() | c_ast.Pragma():
                return ";"
        return f"{self.value(node).code};"

    def _block(self, nodes: Sequence[Any]) -> str:
        labels = [one.name for one in nodes if isinstance(one, c_ast.Label)]
        if len(set(labels)) < len(labels):
            raise LineError("a label is used twice")
        if labels:
            self.findings.features.add("goto")
        self._labels.append({name: self.fresh(name) for name in labels})
        with self.scope():
            lines = [self._statement(node) for node in nodes]
        self._labels.pop()
        return "\n".join(["{", *lines, "}"])

    def _inside(self, loop: str, nodes: Sequence[Any]) -> str:
        self._loops.append(loop)
        code = self._block(nodes)
        self._loops.pop()
        return code

    def _if(self, node: Any) -> str:
        self.line = node.coord.line
        condition, other = self.condition(node.cond), node.iffalse
        with self.branch(condition, taken_if=True):
            head = f"if ({condition.code}) {self._block([node.iftrue])}"
        with self.branch(condition, taken_if=False):
            if isinstance(other, c_ast.If):
                return f"{head} else {self._if(other)}"
            return f"{head} else {self._block([other])}" if other else head

    def _for(self, node: Any) -> str:
        with self.scope():
            if isinstance(node.init, c_ast.DeclList):
                first = " ".join(map(self.declared, node.init.decls))
            else:
                first = f"{self.value(node.init).code};" if node.init else ""
            condition = self.condition(node.cond).code if node.cond else ""
            step = self.value(node.next).code if node.next else ""
            return f"{{ {first} for (; {condition}; {step}) {self._inside('loop', [node.stmt])} }}"

    def _each(self, nodes: Sequence[Any], body: Any) -> str:
        """A loop that work-items share. Whatever would differ from a serial loop is refused."""
        if self.is_in_each:
            raise LineError("each() cannot stand inside each()")
        if len(nodes) not in (2, 4) or not all(isinstance(x, c_ast.ID) for x in nodes[::2]):
            raise LineError("each takes one or two pairs of a variable and a count")
        counts = {self.fresh("count"): converted(self, self.value(x), LONG) for x in nodes[1::2]}
        first = " ".join(f"const hal_index {name} = {x.code};" for name, x in counts.items())
        outer, self._labels, self.is_in_each = self._labels, [], True
        with self.scope():
            pairs = []
            for one, count in zip(nodes[::2], counts, strict=True):
                variable = Variable(one.name, LONG, self.fresh(one.name), is_const=True)
                self.declare(one.name, variable)
                pairs += [variable.code, count]
            code = self._inside("each", [body])
        self._labels, self.is_in_each = outer, False
        return f"{{ {first} HAL_EACH{'_PAIR' * (len(pairs) > 2)}({', '.join(pairs)}) {code} }}"

    def _switch(self, node: Any) -> str:
        value = self.value(node.cond)
        kind, cases = integer(value, "switch").promoted, dict[str, str]()
        for one in getattr(node.stmt, "block_items", [node.stmt]) or []:
            if isinstance(one, c_ast.Case):
                label = f"case {literal(self.constant(one.expr, 'a case'), kind).code}"
            elif isinstance(one, c_ast.Default):
                label = "default"
            else:
                raise LineError("a switch begins with a case")
            if label in cases:
                raise LineError("a switch has this case twice")
            cases[label] = self._inside("switch", one.stmts or [])
        listed = "\n".join(f"{label}: {code}" for label, code in cases.items())
        return f"switch ({converted(self, value, kind).code}) {{ {listed} }}"

    def _jump(self, word: str) -> str:
        loops = [one for one in self._loops if word == "break" or one != "switch"]
        if not loops:
            raise LineError(f"{word} stands outside any loop")
        if word == "break" and loops[-1] == "each":
            raise LineError("the iterations of each() have no order; use continue")
        return f"{word};"

    def _goto(self, name: str) -> str:
        for labels in reversed(self._labels):
            if name in labels:
                self._named_labels.add(labels[name])
                return f"goto {labels[name]};"
        raise LineError(f"no block around this goto has the label {name}")

    def _return(self, node: Any) -> str:
        result = self.function.result
        if result is None and self.setting.is_group:
            raise LineError("a group cannot return early; use if")
        if result is None or result == VOID:
            if node:
                hint = "; assign to an output" * (not result)
                raise LineError(f"return takes no value here{hint}")
            return "return;"
        if not node:
            raise LineError(f"{self.function.name} must return a value")
        return f"return {converted(self, self.value(node), result).code};"


def _listed(node: Any) -> list[Any]:
    return list(node.exprs) if isinstance(node, c_ast.ExprList) else [node]
