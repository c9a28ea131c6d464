"""Turns JSON schemas into Python types: models for what the service answers, typed dicts for what it is sent."""

import keyword
import re
import textwrap
from typing import Any

from names import SCHEMAS

Schema = dict[str, Any]

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
ALIASES = {"ErrorCode": "str", "VersionRef": "int | str"}
# A field of one of these names would hide a method of every model.
MODEL_METHODS = {"copy", "dict", "json", "schema", "validate", "construct"}


def snake(name: str) -> str:
    plain = re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower().replace("-", "_")
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def pascal(name: str) -> str:
    return "".join(word.capitalize() for word in snake(name).split("_"))


def docstring(text: str) -> str:
    sentence = text.replace("\\", "\\\\").replace('"', "'").rstrip(".") + "."
    return '"""' + "\n".join(textwrap.wrap(sentence, 100)) + '"""'


def class_source(name: str, base: str, lines: list[str]) -> str:
    return f"class {name}({base}):\n" + textwrap.indent("\n".join(lines or ["pass"]), "    ")


def union(types: list[str]) -> str:
    return " | ".join(dict.fromkeys(types))


def merged(variants: list[Schema]) -> Schema:
    """One schema that admits each variant, so that a variant which a later service adds still parses."""
    if all(variant == variants[0] for variant in variants):
        return variants[0]
    if all("enum" in variant for variant in variants):
        return {"enum": list(dict.fromkeys(value for variant in variants for value in variant["enum"]))}
    if not all("properties" in variant for variant in variants):
        return {"type": variants[0].get("type")} if len({str(v.get("type")) for v in variants}) == 1 else {}
    names = dict.fromkeys(name for variant in variants for name in variant["properties"])
    return {
        "type": "object",
        "properties": {n: merged([v["properties"][n] for v in variants if n in v["properties"]]) for n in names},
        "required": [name for name in names if all(name in variant.get("required", []) for variant in variants)],
    }


class Types:
    """The classes of one module, each after those that it uses."""

    sequence: str
    mapping: str

    def __init__(self, components: dict[str, Schema]) -> None:
        self.components = components
        self.sources: dict[str, str] = {}

    def of(self, schema: Schema, name: str, *, may_be_null: bool = True) -> str:
        if "allOf" in schema:
            return self.of(schema["allOf"][0], name, may_be_null=False) + " | None"
        if "$ref" in schema:
            name = schema["$ref"].rsplit("/", 1)[1]
            if name in ALIASES:
                return ALIASES[name]
            schema = self.components[name]
        else:
            name = SCHEMAS.get(name, name)
        if variants := schema.get("anyOf") or schema.get("oneOf"):
            return self.choice(variants, name)
        kinds = schema.get("type") or []
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if "enum" in schema:
            types = [self.literal([value for value in schema["enum"] if value is not None])]
        else:
            types = [self.plain(kind, schema, name) for kind in kinds if kind != "null"] or ["Any"]
        return union(types + ["None"] * (may_be_null and "null" in kinds))

    def plain(self, kind: str, schema: Schema, name: str) -> str:
        if kind == "array":
            return f"{self.sequence}[{self.of(schema.get('items', {}), name.removesuffix('s'), may_be_null=False)}]"
        if kind != "object":
            return SCALARS[kind]
        if "properties" in schema:
            return self.record(schema, name)
        values = schema.get("additionalProperties")
        return f"{self.mapping}[str, {self.of(values if isinstance(values, dict) else {}, name.removesuffix('s'))}]"

    def define(self, name: str, source: str) -> str:
        if self.sources.setdefault(name, source) != source:
            raise SystemExit(f"two different schemas are called {name}; name one in tools/names.py")
        return name

    def literal(self, values: list[object]) -> str:
        return f"Literal{values!r}"

    def choice(self, variants: list[Schema], name: str) -> str:
        raise NotImplementedError

    def record(self, schema: Schema, name: str) -> str:
        raise NotImplementedError


class Models(Types):
    sequence = "list"
    mapping = "dict"

    def literal(self, values: list[object]) -> str:
        return f"SkipValidation[{super().literal(values)}]"

    def choice(self, variants: list[Schema], name: str) -> str:
        if all("properties" in variant for variant in variants):
            return self.record(merged(variants), name)
        return union([self.of(variant, name) for variant in variants])

    def record(self, schema: Schema, name: str) -> str:
        if list(schema["properties"]) == ["code", "message"]:
            return self.define("Failure", class_source("Failure", "Model", ["code: str", "message: str"]))
        lines = []
        for field, inner in schema["properties"].items():
            annotation = self.of(inner, name + pascal(field))
            if field not in schema.get("required", []):
                annotation = annotation.removesuffix(" | None") + " | None = None"
            lines.append(f"{snake(field)}{'_' * (field in MODEL_METHODS)}: {annotation}")
            if "description" in inner:
                lines.append(docstring(inner["description"]))
        return self.define(name, class_source(name, "Model", lines))


class Requests(Types):
    sequence = "Sequence"
    mapping = "Mapping"

    # What the client's own method for a kind takes as arguments. The rest are its keyword options.
    ARGUMENTS = {"exec": {"command"}, "start": {"name", "command"}, "input": {"process", "content", "encoding"}}

    def __init__(self, components: dict[str, Schema]) -> None:
        super().__init__(components)
        self.maps: set[str] = set()

    def choice(self, variants: list[Schema], name: str) -> str:
        if name == "OperationRequest":
            return self.define(name, f"{name} = {union([self.kind(variant) for variant in variants])}")
        return union([self.of(variant, name + pascal(variant.get("required", [""])[0])) for variant in variants])

    def kind(self, schema: Schema) -> str:
        [kind] = schema["properties"]["kind"]["enum"]
        stem = pascal(kind)
        if kind not in self.ARGUMENTS:
            return self.typed_dict(f"{stem}Request", stem, schema, list(schema["properties"]))
        own = [field for field in schema["properties"] if field == "kind" or field in self.ARGUMENTS[kind]]
        base = self.typed_dict(f"{stem}Options", stem, schema, [f for f in schema["properties"] if f not in own])
        return self.typed_dict(f"{stem}Request", stem, schema, own, base)

    def record(self, schema: Schema, name: str) -> str:
        return self.typed_dict(name, name.removesuffix("Request"), schema, list(schema["properties"]))

    def typed_dict(self, name: str, stem: str, schema: Schema, fields: list[str], base: str = "TypedDict") -> str:
        lines = []
        for field in fields:
            inner = schema["properties"][field]
            annotation = self.of(inner, stem + pascal(field))
            if annotation.startswith("Mapping["):
                self.maps.add(field)
            if field in schema.get("required", []):
                annotation = f"Required[{annotation}]"
            lines.append(f"{snake(field)}: {annotation}")
            if "description" in inner:
                lines.append(docstring(inner["description"]))
        return self.define(name, class_source(name, f"{base}, total=False", lines))
