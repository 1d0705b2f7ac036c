"""One V8 isolate on the calling thread, and the synchronous bridge from on_v8/main.js to Python.

Its `host(name, ...arguments)` runs the operation of that name. Only strings, as bytes, and numbers
cross: JavaScript never holds a Python object.
"""

import os
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p

import libv8 as v8

_REPLACE_LONE_SURROGATES = 2
Operations = dict[bytes, Callable[..., object]]


class Isolate:
    def __init__(self, operations: Operations, parts: dict[bytes, bytes]) -> None:
        self._reply = operations[b"reply"]
        self._operations: Operations = operations | {b"part": parts.get, b"compile": self._compile}
        self._operations[b"evaluate_module"] = self._evaluate_module
        self._operations[b"run_microtasks"] = lambda: v8.run_microtasks(self._isolate)
        v8.isolate_holder(holder := (c_void_p * 2)())
        self._isolate = holder[1]
        v8.isolate_enter(self._isolate)
        # HandleScope's constructor is inline. This is its effect, for a scope that never closes.
        c_int.from_address(v8.handle_scope_level(self._isolate)).value += 1
        self._context = v8.context_new(self._isolate, *[None] * 11)
        v8.context_enter(self._context)
        self._hand_over = v8.Callback(lambda: self._reply(b"hand_over"))
        self._out_of_memory = v8.Callback(lambda: self._reply(b"memory_limit"))
        self._rejected, self._signal = v8.RejectionCallback(self._track), v8.Callback(self._serve)
        v8.on_out_of_memory(self._isolate, self._out_of_memory)
        v8.on_rejection(self._isolate, self._rejected)
        v8.on_import(self._isolate, self._hand_over)
        v8.on_import_meta(self._isolate, self._hand_over)
        # Arguments cross in an array, because FunctionCallbackInfo's accessors are inline too.
        self._mailbox = self._to_js([0, 0])
        signal = v8.function_new(self._context, self._signal, None, 0, 0, 0)
        main = self._compile(parts[b"main.js"], b"toolcell:main.js", b"mailbox,signal")
        self._run, *self._trackers = self._items(self._call(main.value, self._mailbox, signal))

    def reseed(self) -> None:
        """Seed `Math.random` anew. This has no effect once that has been called."""
        v8.set_seed(v8.random_generator(self._isolate), int.from_bytes(os.urandom(8), "little"))

    def run(self, fields: bytes, input: bytes, *erased: bytes) -> bool:
        """Whether the call ended without throwing, if it ends without a reply."""
        return bool(self._call(self._run, *map(self._to_js, (fields, input, *erased))))

    def _call(self, function: int | None, *arguments: int | None) -> object:
        array = (c_void_p * len(arguments))(*arguments)
        return v8.function_call(function, self._context, function, len(array), array)

    def _items(self, array: object) -> list[int]:
        return [v8.get_index(array, self._context, at) for at in range(v8.array_length(array))]

    def _serve(self) -> None:
        """Serve the mailbox, which holds `[[result, ...arguments], name]`."""
        try:
            call, name = self._items(self._mailbox)
            operation, *given = map(self._to_python, [name, *self._items(call)[1:]])
            result = self._operations[operation](*given)  # type: ignore[index]
            # A null handle means that V8 holds an exception, which it raises when Python returns.
            if result is not None and (local := self._to_js(result)):
                v8.set_index(call, self._context, 0, local)
        except MemoryError:
            self._reply(b"memory_limit")
        except Exception as error:
            v8.throw_error(self._isolate, self._to_js(str(error).encode()))

    def _to_python(self, local: int) -> bytes | float:
        if v8.is_number(local):
            return float(v8.number_value(local))
        if not v8.is_string(local):  # V8 takes types on trust, and a tool can sway what is passed.
            raise TypeError("an argument must be a string or a number")
        # V8 fills a new `bytes` in place, as C extensions do, which spares a copy.
        data = bytes(v8.string_size(local, self._isolate))
        v8.string_write(local, self._isolate, data, len(data), _REPLACE_LONE_SURROGATES, None)
        return data

    def _to_js(self, value: object) -> int | None:
        if isinstance(value, list):
            items = (c_void_p * len(value))(*map(self._to_js, value))
            return int(v8.array_new(self._isolate, items, len(items)))
        if isinstance(value, (int, float)):
            return int(v8.number_new(self._isolate, value))
        return value.value if isinstance(value, c_void_p) else self._string(value)

    def _string(self, text: object) -> int:
        if not isinstance(text, bytes):
            raise TypeError("source text, and each of its names, must be a string")
        if not (local := len(text) < 1 << 31 and v8.string_new(self._isolate, text, 0, len(text))):
            raise MemoryError
        return int(local)

    def _compile(self, text: bytes, name: bytes, parameters: bytes) -> c_void_p:
        source, words = v8.Source(self._string(text), self._string(name)), parameters.split(b",")
        names = (c_void_p * len(words))(*map(self._string, words))
        made = v8.compile_function(self._context, byref(source), len(names), names, 0, None, 0, 0)
        return c_void_p(made)

    def _evaluate_module(self, text: bytes, name: bytes) -> list[c_void_p]:
        """A promise of its end, and its namespace. Imports and syntax errors are left to Deno."""
        source = v8.Source(self._string(text), self._string(name), options=v8.Source.IS_MODULE)
        module = v8.compile_module(self._isolate, byref(source), 0, 0)
        linked = module and v8.module_instantiate(module, self._context, self._hand_over, None)
        if not (ended := linked and v8.module_evaluate(module, self._context)):
            self._reply(b"hand_over")
        return [c_void_p(ended), c_void_p(v8.module_namespace(module))]

    def _track(self, rejection: v8.Rejection) -> None:
        if rejection.event == rejection.UNHANDLED:
            self._call(self._trackers[0], rejection.promise, rejection.reason)
        elif rejection.event == rejection.HANDLED_LATE:
            self._call(self._trackers[1], rejection.promise)
