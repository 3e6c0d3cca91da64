"""Python names and signatures: how they are recorded, and what counts as still working.

A record has a line for each module, and below it one for each name: `NAME`, `function(a, b=...)`,
`Class(a) < Base`, or `Class.member`.
"""

import ast
import dis
import inspect
import pkgutil
import re
from enum import EnumType
from importlib import import_module
from inspect import Parameter

from pydantic import BaseModel

ModelClass = type(BaseModel)
PACKAGES = ("podnic", "podnic_cni")
_ENTRY = re.compile(r"([\w.]+)(\(.*\))?(?: < (.*))?")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def modules():
    """Today's modules, but for `podnic.__main__`, which runs when it is imported."""
    for package in PACKAGES:
        yield import_module(package)
        for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not found.name.startswith(("podnic._released", "podnic.__main__")):
                yield import_module(found.name)


def record():
    for module in modules():
        yield module.__name__
        body = ast.parse(inspect.getsource(module)).body
        for name, node in (dict.fromkeys(getattr(module, "__all__", ())) | _defined(body)).items():
            value = getattr(module, name)
            if isinstance(node, ast.ClassDef):
                yield from (f"  {line}" for line in _record_class(name, value, node))
            else:
                yield f"  {name}{_shape(value) if isinstance(node, ast.FunctionDef) else ''}"


def _record_class(name, cls, node):
    bases = [
        f"{base.__module__}:{base.__name__}"
        for base in cls.__bases__
        if base.__module__.startswith(("podnic", "builtins"))
        and base is not object
        and re.fullmatch(r"[A-Za-z]\w*", base.__name__)
    ]
    is_built = not (isinstance(cls, EnumType) or getattr(cls, "_is_protocol", False))
    yield f"{name}{_shape(cls) if is_built else ''}{' < ' if bases else ''}{' '.join(bases)}"
    stored = [
        each.attr
        for each in ast.walk(node)
        if isinstance(each, ast.Attribute)
        and isinstance(each.ctx, ast.Store)
        and ast.unparse(each.value) == "self"
        and not each.attr.startswith("_")
    ]
    for member, definition in (dict.fromkeys(stored) | _defined(node.body)).items():
        is_method = isinstance(definition, ast.FunctionDef) and callable(getattr(cls, member, None))
        if member != "model_config":
            yield f"{name}.{member}{_shape(getattr(cls, member)) if is_method else ''}"


def _defined(body):
    found = {}
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = target.elts if isinstance(target, ast.Tuple) else [target]
                found |= {each.id: node for each in names if isinstance(each, ast.Name)}
    return {
        name: node
        for name, node in found.items()
        if not name.startswith("_") or name in ("__enter__", "__iter__", "__call__", "__len__")
    }


def _signature(function):
    if isinstance(function, ModelClass):
        function.model_rebuild()  # Until its first use, a model may not know its fields.
    return inspect.signature(function)


def _shape(function):
    try:
        parameters = _signature(function).parameters.values()
    except ValueError:  # An exception without a constructor of its own.
        return ""
    bare = [
        Parameter(each.name, each.kind, default=each.empty if each.default is each.empty else ...)
        for each in parameters
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def faults(lines):
    """A sentence for each recorded name that a released program could no longer use."""
    for line in lines:
        try:
            if not line.startswith(" "):
                module_name, module = line, None
                module = import_module(line)
            elif module:
                _check(module, *_ENTRY.fullmatch(line.strip()).groups())
        except (AttributeError, ImportError, TypeError) as error:
            yield f"{module_name}: {line.strip()}: {error}"


def _check(module, path, shape, bases):
    name, _, member = path.partition(".")
    value = getattr(module, name)
    if member and not shape and _instances_have(value, member):
        return
    if member:
        value = getattr(value, member)
    for base in (bases or "").split():
        home, _, base_name = base.partition(":")
        if getattr(import_module(home), base_name) not in value.__mro__:
            raise TypeError(f"it is no longer a {base_name}")
    if shape:
        _check_calls(inspect.signature(eval(f"lambda {shape[1:-1]}: None")), value)


def _instances_have(cls, member):
    for base in cls.__mro__:
        if member in vars(base) or member in vars(base).get("__annotations__", ()):
            return True
        for function in map(inspect.unwrap, filter(inspect.isfunction, vars(base).values())):
            if member in function.__code__.co_names and any(
                (step.opname, step.argval) == ("STORE_ATTR", member)
                for step in dis.get_instructions(function)
            ):
                return True
    return False


def _check_calls(released, function):
    """Every call that the released signature allowed binds to the same parameters today."""
    today = _signature(function)
    wrappers = (function.__init__, function.__new__) if inspect.isclass(function) else (function,)
    renamed = {}
    for wrapper in wrappers:
        renamed |= getattr(wrapper, "released_keywords", {})
    every = list(released.parameters.values())
    for parameters in (every, [each for each in every if each.default is each.empty]):
        for by_position in ((Parameter.POSITIONAL_ONLY,), _POSITIONAL):
            positional, named = [], {}
            for each in parameters:
                name = renamed.get(each.name, each.name)
                if each.kind in by_position:
                    positional.append(None if each.kind is each.POSITIONAL_ONLY else name)
                elif each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                    named[name] = name
            for name, value in today.bind(*positional, **named).arguments.items():
                if isinstance(value, str) and value not in (name, "self"):
                    raise TypeError(f"{value} is now taken as {name}")
    variadic = {Parameter.VAR_POSITIONAL} & {each.kind for each in every}
    if variadic - {each.kind for each in today.parameters.values()}:
        raise TypeError("it no longer takes any number of arguments")
