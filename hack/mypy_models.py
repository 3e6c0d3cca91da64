"""A mypy plugin that checks `replace`, `with_spec` and the like against the model's fields."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, TypeInfo, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import CallableType, Instance, Type, TypeVarType, get_proper_type

_MODEL = "podnic.model.base.Model"
_PARTS = {"replace": "", "with_metadata": "metadata", "with_spec": "spec", "with_status": "status"}


class Models(Plugin):
    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[MethodSigContext], CallableType] | None:
        part = _PARTS.get(fullname.rpartition(".")[2])
        return None if part is None else lambda call: _signature(call, part)


def _signature(call: MethodSigContext, part: str) -> CallableType:
    model = _model(call.type)
    if model and part:
        member = model.get(part)
        model = _model(member.type if member else None)
    if model is None:
        return call.default_signature
    fields = {
        name: symbol.node.type
        for base in reversed(model.mro)
        for name, symbol in base.names.items()
        if base.has_base(_MODEL) and isinstance(symbol.node, Var)
        if symbol.node.type and not symbol.node.is_classvar
    }
    return call.default_signature.copy_modified(
        arg_names=list(fields),
        arg_types=list(fields.values()),
        arg_kinds=[ARG_NAMED_OPT] * len(fields),
    )


def _model(given: Type | None) -> TypeInfo | None:
    found = get_proper_type(given)
    if isinstance(found, TypeVarType):
        return _model(found.upper_bound)
    return found.type if isinstance(found, Instance) and found.type.has_base(_MODEL) else None


def plugin(version: str) -> type[Plugin]:
    return Models
