"""Makes the calls that test/python/driver.ts sends, one JSON message a line, in the TypeScript client's terms."""

import asyncio
import base64
import dataclasses
import functools
import inspect
import io
import json
import queue
import re
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import AsyncIterable, Iterable

import sandbox_handoff
from sandbox_handoff import AsyncListing, HandoffError, Listing
from sandbox_handoff._model import Model, camel

loop = asyncio.new_event_loop()
printing = threading.Lock()
iterators, running, returns = {}, {}, defaultdict(queue.Queue)
END = object()


def snake(name):
    return {"importTar": "import_archive"}.get(name) or re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)


def encode(value):
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, Model):
        return value.to_dict()
    return {camel(name): field for name, field in dataclasses.asdict(value).items()}


def decode(value):
    if "$bytes" in value:
        return base64.b64decode(value["$bytes"])
    if "$stream" in value:
        return io.BytesIO(base64.b64decode(value["$stream"]))
    return functools.partial(call_back, value["$callback"]) if "$callback" in value else value


def send(**message):
    with printing:
        print(json.dumps(message, default=encode), flush=True)


def call_back(id, value):
    answers = returns[id]
    send(id=id, value=value)
    if raised := answers.get().get("raised"):
        raise RuntimeError(raised)


def settled(id, result):
    if not inspect.isawaitable(result):
        return result

    async def awaited():
        running[id] = asyncio.current_task()
        return await result

    return asyncio.run_coroutine_threadsafe(awaited(), loop).result()


@functools.cache
def client_of(flavour, url, home):
    return getattr(sandbox_handoff, flavour)(url, "", home=home)


def answer(id, iterator=None, client=None, path=None, args=None):
    if iterator is not None:
        items = iterators[iterator]
        item = settled(id, anext(items, END)) if isinstance(items, AsyncIterable) else next(items, END)
        return {} if item is END else {"value": item}
    method = functools.reduce(getattr, map(snake, path), client_of(**client))
    count = sum(each.kind == each.POSITIONAL_OR_KEYWORD for each in inspect.signature(method).parameters.values())
    keywords = {snake(name): value for options in args[count:] for name, value in options.items()}
    result = settled(id, method(*args[:count], **keywords))
    if isinstance(result, Model | bytes) or not isinstance(result, Iterable | AsyncIterable):
        return {"value": result}
    iterators[id] = aiter(result) if isinstance(result, AsyncIterable) else iter(result)
    page = {"value": settled(id, result.page())} if isinstance(result, Listing | AsyncListing) else {}
    return {"iterator": id, **page}


def serve(request):
    try:
        send(id=request["id"], **answer(**request))
    except HandoffError as error:
        send(id=request["id"], error=vars(error))
    except BaseException:
        send(id=request["id"], raised=traceback.format_exc())


threading.Thread(target=loop.run_forever, daemon=True).start()
for line in sys.stdin.buffer:
    message = json.loads(line, object_hook=decode)
    if "returned" in message:
        returns[message["returned"]].put(message)
    elif "cancel" in message:
        loop.call_soon_threadsafe(running[message["cancel"]].cancel)
    else:
        threading.Thread(target=serve, args=[message], daemon=True).start()
