"""A mypy plugin that gives `Record.changed` the fields of its record as keyword arguments."""

from collections.abc import Callable

from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_NAMED_OPT, ARG_STAR2, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import FunctionLike, Instance, Type, TypeVarType, get_proper_type

_RECORD = "keryx.core.records.Record"


class RecordPlugin(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        return _with_fields if fullname.endswith(".changed") else None


def _with_fields(context: MethodSigContext) -> FunctionLike:
    record = get_proper_type(context.type)
    record = get_proper_type(record.upper_bound) if isinstance(record, TypeVarType) else record
    if not isinstance(record, Instance) or not record.type.has_base(_RECORD):
        return context.default_signature
    if ARG_STAR2 in getattr(context.context, "arg_kinds", ()):
        context.api.fail("Name each field of `changed`, so that it can be checked", context.context)
        return context.default_signature
    fields: dict[str, Type] = {}
    for owner in reversed([each for each in record.type.mro if each.has_base(_RECORD)]):
        for name, symbol in owner.names.items():
            if isinstance(field := symbol.node, Var) and field.type and not field.is_classvar and name[0] != "_":
                fields[name] = expand_type_by_instance(field.type, map_instance_to_supertype(record, owner))
    return context.default_signature.copy_modified(
        arg_types=list(fields.values()), arg_kinds=[ARG_NAMED_OPT] * len(fields), arg_names=list(fields)
    )


def plugin(version: str) -> type[Plugin]:
    return RecordPlugin
