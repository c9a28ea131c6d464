"""Writes one typed method for each route."""

import re
import textwrap

from names import EXTENDED, METHODS, NOT_GENERATED, REPEATABLE, REPEATABLE_IF, WAITING
from schemas import Models, Requests, Schema, class_source, docstring, pascal, snake

VERSION_ROUTE = "/v1/workspaces/{workspace}/versions/{version}/"

HEADER = """
from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Literal

from typing_extensions import Unpack

from .. import models, params
from .._wire import POLL_SECONDS, Call, Page, Source, file_route, key_for, segment, source_route
from .connection import AsyncConnection, AsyncGroup, AsyncListing, Content
"""


def name_of(route: Schema) -> tuple[str, str]:
    if route["operationId"] in METHODS:
        group, method = METHODS[route["operationId"]].split(".")
        return group, method
    group = snake(route["tags"][0])
    nouns = {group, group.removesuffix("s"), group.removesuffix("es")}
    return group, "_".join(word for word in snake(route["operationId"]).split("_") if word not in nouns) or "get"


class Method:
    def __init__(self, verb: str, path: str, route: Schema, models: Models, requests: Requests) -> None:
        self.route = route
        self.id: str = route["operationId"]
        self.models = models
        self.requests = requests
        self.positional: list[str] = []
        self.keywords: list[str] = []
        self.rest: list[str] = []
        self.call = [repr(verb.upper()), self.path(path)]
        self.query()
        self.body()
        if any(parameter["in"] == "header" for parameter in route.get("parameters", [])):
            self.keywords.append("idempotency_key: str | None = None")
            self.call.append("idempotency_key=key_for(idempotency_key)")
        elif self.id in REPEATABLE:
            self.call.append("repeatable=True")
        elif self.id in REPEATABLE_IF:
            self.call.append(f"repeatable={REPEATABLE_IF[self.id]}")

    def path(self, path: str) -> str:
        def placeholder(match: re.Match[str]) -> str:
            name = snake(match[1])
            default = {"version": "int | str = 'head'", "task": "str = 'main'"}.get(name) if match.end() == end else ""
            self.positional.append(f"{name}: {default or 'str'}")
            return f"{{{'file_route' if name == 'path' else 'segment'}({name})}}"

        source = ""
        if path.startswith(VERSION_ROUTE):
            self.positional.append("source: Source")
            source, path = "{source_route(source)}/", path.removeprefix(VERSION_ROUTE)
        end = len(path)
        text = source + re.sub(r"\{(\w+)\}", placeholder, path)
        return f"f{text!r}" if "{" in text else repr(text)

    def query(self) -> None:
        pairs = []
        for parameter in self.route.get("parameters", []):
            if parameter["in"] != "query":
                continue
            name = snake(parameter["name"])
            annotation = self.requests.of(parameter["schema"], pascal(self.id) + pascal(name))
            if "Literal['head']" in annotation:
                annotation = "int | str"
            if parameter.get("required"):
                self.positional.append(f"{name}: {annotation}")
            elif name == "wait" and self.id in WAITING:
                self.keywords.append("wait: float = POLL_SECONDS")
            else:
                self.keywords.append(f"{name}: {annotation} | None = None")
            pairs.append(f"{parameter['name']!r}: {name}")
        if pairs:
            self.call.append(f"query={{{', '.join(pairs)}}}")

    def body(self) -> None:
        content = self.route.get("requestBody", {}).get("content", {})
        if "application/json" in content:
            schema = content["application/json"]["schema"]
            annotation = f"params.{self.requests.of(schema, pascal(self.id) + 'Request')}"
            if "$ref" in schema:
                self.positional.append(f"request: {annotation}")
            else:
                self.rest.append(f"**request: Unpack[{annotation}]")
            self.call.append("json=request")
        elif content:
            self.positional.append("content: Content")

    def answer(self) -> tuple[str, str, str]:
        """How the method is declared, what it returns, and its statement."""
        call = f"Call({', '.join(self.call)})"
        success = [response for status, response in self.route["responses"].items() if status != "default"][-1]
        content = success.get("content", {})
        upload = ", content" if "content: Content" in self.positional else ""
        if not content:
            return "async def", "None", f"await self._api.read({call}{upload})"
        if "application/json" not in content:
            if all(media.startswith("text/") for media in content):
                return "async def", "str", f"return (await self._api.read({call})).decode()"
            return "def", "AsyncGenerator[bytes, None]", f"return self._api.stream({call})"
        schema = content["application/json"]["schema"]
        if list(schema.get("properties", {})) == ["items", "nextCursor"]:
            items = schema["properties"]["items"]["items"]
            item = f"models.{self.models.of(items, pascal(self.id) + 'Item', may_be_null=False)}"
            if name_of(self.route)[1] != "page":
                return "def", f"AsyncListing[{item}]", f"return AsyncListing(self._api, {call}, Page[{item}])"
            model = f"Page[{item}]"
        else:
            model = f"models.{self.models.of(schema, pascal(self.id) + 'Result', may_be_null=False)}"
        return "async def", model, f"return await self._api.model({call}, {model}{upload})"

    def source(self) -> str:
        declaration, returns, statement = self.answer()
        arguments = ["self", *self.positional, *["*"] * bool(self.keywords), *self.keywords, *self.rest]
        body = textwrap.indent(docstring(f"{self.route['summary']}. {self.route['description']}"), "    ")
        return f"{declaration} {name_of(self.route)[1]}({', '.join(arguments)}) -> {returns}:\n{body}\n    {statement}"


def endpoints_source(paths: dict[str, Schema], models: Models, requests: Requests) -> str:
    groups: dict[str, list[str]] = {}
    for path, routes in paths.items():
        for verb, route in routes.items():
            if route["operationId"] not in NOT_GENERATED:
                groups.setdefault(name_of(route)[0], []).append(Method(verb, path, route, models, requests).source())
    classes = [class_source(f"Async{pascal(group)}", "AsyncGroup", methods) for group, methods in groups.items()]
    attributes = [f"    self.{group} = Async{pascal(group)}(api)" for group in groups if group not in EXTENDED]
    base = class_source("AsyncGroups", "", ["def __init__(self, api: AsyncConnection) -> None:", *attributes])
    return "\n\n".join([HEADER, *classes, base.replace("AsyncGroups()", "AsyncGroups")])
