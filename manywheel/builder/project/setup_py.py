"""Follow setup.py, and the project's modules that it imports, through their syntax trees."""

from __future__ import annotations

import ast
import posixpath
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product

from manywheel.builder.project.files import Place, ProjectFiles
from manywheel.builder.project.python_values import Imported, called, compared, fact, is_plain, joined, truth
from manywheel.builder.project.trace import (
    CMAKE_OPTION,
    GPU_PRESENT,
    UNKNOWN,
    Scope,
    Sign,
    Trace,
    Value,
    all_true,
    one_of,
    switches_of,
)

SETUP_PY = "setup.py"
_MOST_ROUNDS = 8  # of a loop that are followed one by one
_SIGNS_BY_NAME = {"CUDAExtension": Sign.GPU_EXTENSION, "SyclExtension": Sign.XPU}
_GPU_QUERIES = ("torch.cuda.is_available", "torch.cuda.device_count")
_DOWNLOADS = ("urlretrieve", "urlopen", "requests.get")
# Functions that each call the next one twice take exponential time, so calls are followed for so many steps.
_STEPS_TO_START, _STEPS_FOR_EACH_LINE = 20_000, 100
_DEEPEST_CALL = 8


@dataclass
class _Frame:
    """A module or a function that is being read."""

    file: str
    scope: Scope
    function: ast.FunctionDef | None = None
    returned: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class _Function:
    node: ast.FunctionDef
    defined_in: _Frame
    instance: Value | None = None  # for a method, the value of `self`


def parse_python(text: str) -> ast.Module | None:
    """Parse Python source, or return None if this Python cannot."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")  # such as for "\d", which is the project's own business
        return ast.parse(text)
    return None


class SetupScript:
    """A project's setup.py, which is parsed once and can be traced under many scenarios."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self._trees: dict[str, ast.Module] = {}

    def tree(self, file: str) -> ast.Module:
        """Return the syntax tree of one of the project's files."""
        if file not in self._trees:
            self._trees[file] = parse_python(self.files.text(file)) or ast.Module([], [])
        return self._trees[file]

    def follow(self, trace: Trace) -> None:
        """Add what setup.py consults and does to a trace."""
        with suppress(RecursionError):
            _Reader(self, trace).read()
        trace.certain = True


class _Reader:
    """One pass over setup.py. Methods that read statements return whether the script goes on after them."""

    def __init__(self, script: SetupScript, trace: Trace) -> None:
        self.script, self.trace = script, trace
        self.frames: list[_Frame] = []
        self.modules: dict[str, Scope] = {}
        self.commands: list[tuple[_Function, bool]] = []  # with whether its class makes the wheel
        self.in_wheel_command = False
        self.open_tries = 0  # while there are any, an import counts as optional
        self.steps_left = _STEPS_TO_START

    def read(self) -> None:
        self.module(SETUP_PY)
        self.open_tries = 1  # a command may never run, and setup_requires can supply what it imports
        for method, makes_wheel in list(self.commands):  # setuptools calls these after setup() has started
            self.in_wheel_command = makes_wheel
            self.enter(method, [], {})

    def module(self, file: str) -> Scope:
        if file not in self.modules:
            scope = self.modules[file] = Scope()
            scope.names["__name__"] = Value("__main__" if file == SETUP_PY else file)
            body = self.script.tree(file).body
            self.steps_left += _STEPS_FOR_EACH_LINE * ((body[-1].end_lineno or 0) if body else 0)
            self.run(_Frame(file, scope), body)
        return self.modules[file]

    def run(self, frame: _Frame, body: list[ast.stmt]) -> bool:
        was_certain = self.trace.certain
        self.frames.append(frame)
        goes_on = self.block(body)
        self.frames.pop()
        self.trace.certain = was_certain
        return goes_on

    @property
    def scope(self) -> Scope:
        return self.frames[-1].scope

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return Place(self.frames[-1].file, node.lineno)

    def block(self, statements: list[ast.stmt]) -> bool:
        return all(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.If():
                if (taken := truth(self.value(node.test))) is None:
                    return self.either(node.body, node.orelse)
                return self.block(node.body if taken else node.orelse)
            case ast.Assign() | ast.AnnAssign() if node.value:
                self.assign(node.targets if isinstance(node, ast.Assign) else [node.target], node.value)
            case ast.Return():
                self.frames[-1].returned.append(self.value(node.value) if node.value else Value(None))
                return False
            case ast.Raise():
                return False
            case ast.Try():
                self.open_tries += bool(node.handlers)
                goes_on = self.block(node.body)  # a build has what it needs, so no handler runs
                self.open_tries -= bool(node.handlers)
                return goes_on and self.block(node.orelse + node.finalbody)
            case ast.For():
                return self.loop(node)
            case ast.While():
                return self.either(node.body, [])
            case ast.Match():
                self.value(node.subject)
                return self.either(*(case.body for case in node.cases), [])
            case ast.With():
                return self.block(node.body)
            case ast.FunctionDef():
                self.scope.names[node.name] = Value(_Function(node, self.frames[-1]))
            case ast.ClassDef():
                self.define_class(node)
            case ast.Import() | ast.ImportFrom():
                self.bind_imports(node)
            case ast.Global():
                self.modules[self.frames[-1].file].names.update(dict.fromkeys(node.names, Value()))
            case ast.AugAssign():
                self.forget(node.target, self.value(node.value).switches)
            case ast.Expr() if not isinstance(node.value, ast.Constant):
                self.value(node.value)
        return True

    def loop(self, node: ast.For) -> bool:
        """Follow a loop's body once for each item of a short list that is known, or else just once."""
        targets, sequences = [node.target], [node.iter]
        match node:
            case ast.For(ast.Tuple(names), ast.Call(function, given)) if len(names) == len(given):
                if ast.unparse(function).rpartition(".")[2] in ("product", "zip"):
                    targets, sequences = names, given
        choices = []
        for target, value in zip(targets, map(self.value, sequences), strict=True):
            self.forget(target, value.switches)
            if isinstance(target, ast.Name) and type(value.known) is tuple and self.steps_left > 0:
                choices.append([(target.id, Value(item, value.switches)) for item in value.known])
        rounds = list(islice(product(*choices), _MOST_ROUNDS + 1))
        for bound in rounds if len(rounds) <= _MOST_ROUNDS else [()]:
            self.scope.names.update(bound)
            self.either(node.body, [])
        return True

    def either(self, *blocks: list[ast.stmt]) -> bool:
        """Follow blocks of which an unknown one runs."""
        returns, outcomes = len(self.frames[-1].returned), []

        def follow(block: list[ast.stmt]) -> bool:
            outcomes.append(self.block(block))
            return outcomes[-1]

        self.scope.either(self.trace, *(partial(follow, block) for block in blocks))
        self.trace.certain &= len(self.frames[-1].returned) == returns
        return any(outcomes)

    def assign(self, targets: list[ast.expr], source: ast.expr) -> None:
        value = self.value(source)
        for target in targets:
            if isinstance(target, ast.Name):
                self.scope.names[target.id] = value
            elif isinstance(target, ast.Tuple | ast.List):
                self.forget(target, value.switches)

    def forget(self, target: ast.expr, switches: frozenset[str]) -> None:
        """Make the variables in the target of an assignment unknown."""
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.scope.names[node.id] = Value(UNKNOWN, switches)

    def define_class(self, node: ast.ClassDef) -> None:
        members = Scope()
        methods = [
            _Function(item, self.frames[-1], Value(members))
            for item in node.body
            if isinstance(item, ast.FunctionDef)
        ]
        members.names.update({method.node.name: Value(method) for method in methods})
        helpers = {
            item.attr
            for item in ast.walk(node)
            if isinstance(item, ast.Attribute) and getattr(item.value, "id", "") == "self"
        }
        makes_wheel = any("bdist_wheel" in ast.unparse(base) for base in node.bases)
        self.commands += [(method, makes_wheel) for method in methods if method.node.name not in helpers]
        self.scope.names[node.name] = Value(Imported(node.name))

    def bind_imports(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                self.scope.names[alias.asname or bound] = self.imported(bound, 0, node)
                continue
            parent = self.imported(node.module or "", node.level, node)
            file = self.module_file(f"{node.module or ''}.{alias.name}", node.level)
            value = Value(self.module(file)) if file else self.member(parent, alias.name)
            self.scope.names[alias.asname or alias.name] = value

    def imported(self, name: str, level: int, node: ast.stmt) -> Value:
        if file := self.module_file(name, level):
            return Value(self.module(file))
        if not (level or self.open_tries):
            self.trace.mark(Sign.IMPORT, self.place(node), name.partition(".")[0])
        return Value(Imported(name))

    def module_file(self, name: str, level: int) -> str:
        folder = posixpath.join(self.frames[-1].file, *[".."] * level) if level else ""
        stem = posixpath.normpath(posixpath.join(folder, *name.split(".")))
        return next(filter(self.script.files.has, (f"{stem}.py", f"{stem}/__init__.py")), "")

    def member(self, owner: Value, name: str) -> Value:
        if isinstance(owner.known, Scope):
            return owner.known.get(name) or Value()
        if isinstance(owner.known, Imported):
            dotted = f"{owner.known.name}.{name}"
            known = fact(dotted, self.trace.scenario)
            return Value(Imported(dotted) if known is UNKNOWN else known)
        return Value(UNKNOWN, owner.switches)

    def values(self, nodes: Iterable[ast.AST]) -> list[Value]:
        return [self.value(node) for node in nodes if isinstance(node, ast.expr)]

    def value(self, node: ast.expr) -> Value:
        self.steps_left -= 1
        match node:
            case ast.Constant(str(text)):
                self.note_text(text, node)
                return Value(text, place=self.place(node))
            case ast.Constant():
                return Value(node.value)
            case ast.Name():
                return self.noted(self.scope.get(node.id) or Value(Imported(node.id)), node)
            case ast.Attribute():
                return self.noted(self.member(self.value(node.value), node.attr), node)
            case ast.Call():
                return self.call(node)
            case ast.Compare():
                return self.comparison(node)
            case ast.BoolOp():
                return self.logic(node.values, stop_at=isinstance(node.op, ast.Or))
            case ast.UnaryOp(ast.Not()):
                known = truth(self.value(node.operand))
                return Value(UNKNOWN if known is None else not known)
            case ast.IfExp():
                if (taken := truth(self.value(node.test))) is None:
                    return one_of([self.perhaps(node.body), self.perhaps(node.orelse)])
                return self.value(node.body if taken else node.orelse)
            case ast.NamedExpr():
                self.assign([node.target], node.value)
                return self.scope.names[node.target.id]
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                for loop in node.generators:
                    self.forget(loop.target, self.value(loop.iter).switches)
                return Value(UNKNOWN, self.value(node.elt).switches)
        return self.combination(node, self.values(ast.iter_child_nodes(node)))

    def combination(self, node: ast.expr, parts: list[Value]) -> Value:
        """Return the value of an expression whose parts are always evaluated."""
        known = UNKNOWN
        match node:
            case ast.Subscript() if parts[0].known == Imported("os.environ"):
                return self.variable(parts[1], Value(), node)
            case ast.FormattedValue():
                return parts[0]
            case ast.Tuple() | ast.List() | ast.Set():
                is_flat = all(is_plain(part) and not isinstance(part.known, tuple) for part in parts)
                known = tuple(part.known for part in parts) if is_flat else UNKNOWN
            case ast.JoinedStr() | ast.BinOp(ast.Constant(str()) | ast.Name(), ast.Add()):
                known = joined(parts) if parts and isinstance(parts[0].known, str) else UNKNOWN
                if isinstance(known, str):
                    self.note_cmake_option(known)
        return Value(known, switches_of(parts))

    def perhaps(self, node: ast.expr) -> Value:
        """Return the value of an expression that may not be evaluated."""
        was_certain, self.trace.certain = self.trace.certain, False
        value = self.value(node)
        self.trace.certain = was_certain
        return value

    def noted(self, value: Value, node: ast.expr) -> Value:
        """Note the use of a class such as CUDAExtension, and return the value."""
        name = value.known.name.rpartition(".")[2] if isinstance(value.known, Imported) else ""
        if name in _SIGNS_BY_NAME:
            self.trace.mark(_SIGNS_BY_NAME[name], self.place(node))
        if name == "cythonize" or (name.endswith("Extension") and "Build" not in name):
            self.trace.mark(Sign.BINARY, self.place(node), name)
        return value

    def note_text(self, text: str, node: ast.expr) -> None:
        self.trace.mark_text(text, self.place(node))
        self.note_cmake_option(text)

    def note_cmake_option(self, text: str) -> None:
        if found := re.fullmatch(rf"({CMAKE_OPTION}\w+)(?::[A-Z]+)?=(\S*)", text):
            is_known = self.trace.certain and found[2] and not re.search(r"[{%]", found[2])
            self.trace.cmake_options[found[1]] = found[2] if is_known else UNKNOWN

    def variable(self, name: Value, default: Value, node: ast.expr) -> Value:
        """Read an environment variable. Its place is where its name is written, and not in a helper."""
        if not isinstance(name.known, str):
            return Value()
        return self.trace.consult(name.known, name.place or self.place(node), default)

    def logic(self, operands: list[ast.expr], stop_at: bool) -> Value:
        """Return the value of `or`, which stops at a true operand, or of `and`."""
        undecided: list[Value] = []
        for operand in operands:
            value = self.perhaps(operand) if undecided else self.value(operand)
            if truth(value) == stop_at or operand is operands[-1]:
                break
            if truth(value) is None:
                undecided.append(value)
        if not undecided:
            return value
        decides = truth(value) == stop_at and not isinstance(value.known, str | tuple)
        return Value(stop_at if decides else UNKNOWN, switches_of([*undecided, value]))

    def operand(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            self.trace.mark_text(node.value, self.place(node), is_compared=True)
            return Value(node.value, place=self.place(node))
        return self.value(node)

    def comparison(self, node: ast.Compare) -> Value:
        operands = [self.operand(operand) for operand in (node.left, *node.comparators)]
        if operands[1].known == Imported("os.environ"):
            operands[:2] = self.variable(operands[0], Value(None), node), Value(None)
            is_unset = compared(operands[0], ast.Is(), operands[1], self.trace.scenario)
            return Value(UNKNOWN if is_unset is None else is_unset == isinstance(node.ops[0], ast.NotIn))
        results = []
        for left, comparison, right in zip(operands, node.ops, operands[1:], strict=False):
            for one, other in ((left, right), (right, left)):
                self.trace.compare(one, other.known if type(other.known) is tuple else [other.known])
            results.append(compared(left, comparison, right, self.trace.scenario))
        result = all_true(results)
        return Value(UNKNOWN if result is None else result)

    def call(self, node: ast.Call) -> Value:
        owner, method = None, ""
        if isinstance(node.func, ast.Attribute):
            owner, method = self.value(node.func.value), node.func.attr
        callee = self.noted(self.member(owner, method), node) if owner else self.value(node.func)
        arguments = self.values(node.args)
        keywords = {keyword.arg or "": self.value(keyword.value) for keyword in node.keywords}
        if isinstance(callee.known, _Function):
            return self.enter(callee.known, arguments, keywords)
        if isinstance(callee.known, Imported):
            return self.call_outside(callee.known.name, arguments, keywords, node)
        if owner and method == "split":
            for name in owner.switches:
                self.trace.switches[name].separator = str(arguments[0].known) if arguments else " "
        if owner and type(owner.known) is tuple and isinstance(node.func, ast.Attribute):
            self.scope.names[getattr(node.func.value, "id", "")] = Value()  # it may be a list that changes
        known = called(method, owner, arguments) if owner and isinstance(owner.known, str) else UNKNOWN
        return Value(known, callee.switches)

    def call_outside(self, name: str, given: list[Value], named: dict[str, Value], node: ast.Call) -> Value:
        last = name.rpartition(".")[2]
        if name in ("os.getenv", "os.environ.get", "os.environ.pop", "os.environ.setdefault") and given:
            return self.variable(given[0], given[1] if given[1:] else named.get("default", Value(None)), node)
        if name in _GPU_QUERIES:
            return self.trace.consult(GPU_PRESENT, self.place(node), Value(False))
        if name == "getattr" and given[1:] and isinstance(given[1].known, str):
            return self.member(given[0], given[1].known)
        if last == "setup":
            self.trace.setup_keywords |= {key: value.known for key, value in named.items() if is_plain(value)}
        if name.endswith(_DOWNLOADS) and (self.in_wheel_command or re.search("wh(ee)?l", ast.unparse(node))):
            self.trace.mark(Sign.WHEEL_DOWNLOAD, self.place(node))
        texts = ",".join(value.known if isinstance(value.known, str) else "?" for value in given)
        known = fact(f"{name}({texts})", self.trace.scenario)
        return Value(called(last, None, given) if known is UNKNOWN else known, switches_of(given))

    def enter(self, function: _Function, given: list[Value], named: dict[str, Value]) -> Value:
        """Follow a call of one of the project's own functions."""
        is_recursive = any(frame.function is function.node for frame in self.frames)
        if self.frames and (is_recursive or self.steps_left < 0 or len(self.frames) > _DEEPEST_CALL):
            return Value()
        signature = function.node.args
        positional = [parameter.arg for parameter in signature.posonlyargs + signature.args]
        keyword_only = [parameter.arg for parameter in signature.kwonlyargs]
        defaults = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(keyword_only, signature.kw_defaults, strict=True),
        ]
        frame = _Frame(function.defined_in.file, Scope(function.defined_in.scope), function.node)
        names = frame.scope.names
        names.update(dict.fromkeys(positional + keyword_only, Value()))
        names.update({key: Value(node.value) for key, node in defaults if isinstance(node, ast.Constant)})
        names.update(
            zip(positional, [function.instance, *given] if function.instance else given, strict=False)
        )
        names.update(named)
        if self.run(frame, function.node.body):
            frame.returned.append(Value(None))
        return one_of(frame.returned)
