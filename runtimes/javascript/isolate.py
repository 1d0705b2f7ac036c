"""One V8 isolate on the calling thread, and the synchronous bridge from its prelude to Python.

The prelude calls `host(name, ...arguments)`, which runs the operation of that name. Only strings,
as bytes, and numbers cross: JavaScript never holds a Python object.
"""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_void_p

import libv8 as v8

_REPLACE_LONE_SURROGATES = 2
Operations = dict[bytes, Callable[..., object]]


class Isolate:
    def __init__(self, operations: Operations, parts: dict[bytes, bytes]) -> None:
        own = (self.compile_part, self.compile_function, self.evaluate_module, self.run_microtasks)
        self._operations = operations | {each.__name__.encode(): each for each in own}
        self._parts, self._reply = parts, operations[b"reply"]
        holder = (c_void_p * 2)()
        v8.isolate_holder(holder)
        self._isolate = holder[1]
        v8.isolate_enter(self._isolate)
        # HandleScope's constructor is inline. This is its effect, for a scope that never closes.
        ctypes.c_int.from_address(v8.handle_scope_level(self._isolate)).value += 1
        self._context = v8.context_new(self._isolate, *[None] * 11)
        v8.context_enter(self._context)

        self._hand_over = v8.Callback(lambda: self._reply(b"hand_over"))
        self._dispatcher = v8.Callback(self._dispatch)
        self._callbacks = [
            (v8.on_out_of_memory, v8.Callback(lambda: self._reply(b"memory_limit"))),
            (v8.on_rejection, v8.RejectionCallback(self._track_rejection)),
            (v8.on_import, self._hand_over),
            (v8.on_import_meta, self._hand_over),
        ]
        for install, callback in self._callbacks:
            install(self._isolate, callback)
        # Arguments cross in an array, because FunctionCallbackInfo's accessors are inline too.
        self._mailbox = self._to_js([0, 0])
        signal = v8.function_new(self._context, self._dispatcher, None, 0, 0, 0)
        main = self.compile_function(parts[b"main.js"], b"toolcell:main.js", b"mailbox,signal")
        exports = self._call(main.value, self._mailbox, signal)
        self._functions = [v8.get_index(exports, self._context, at) for at in range(3)]

    def run(self, fields: bytes, input: bytes) -> bool:
        """Whether the call ended without throwing, if it ends without a reply."""
        return bool(self._call(self._functions[0], self._to_js(fields), self._to_js(input)))

    def _call(self, function: int | None, *arguments: int | None) -> object:
        array = (c_void_p * len(arguments))(*arguments)
        return v8.function_call(function, self._context, function, len(array), array)

    def _dispatch(self) -> None:
        """Serve the mailbox, which holds `[[result, ...arguments], name]`."""
        try:
            call, name = (v8.get_index(self._mailbox, self._context, at) for at in (0, 1))
            given = (v8.get_index(call, self._context, at) for at in range(1, v8.array_length(call)))
            result = self._operations[self._text(name)](*map(self._to_python, given))
            # A null handle means that V8 holds an exception, which it raises when Python returns.
            if result is not None and (local := self._to_js(result)):
                v8.set_index(call, self._context, 0, local)
        except MemoryError:
            self._reply(b"memory_limit")
        except Exception as error:
            v8.throw_error(self._isolate, self._to_js(str(error).encode()))

    def _to_python(self, local: int) -> bytes | float:
        return float(v8.number_value(local)) if v8.is_number(local) else self._text(local)

    def _text(self, local: int) -> bytes:
        # V8 takes types on trust, and a tool can sway what the prelude passes.
        if not v8.is_string(local):
            raise TypeError("an argument must be a string or a number")
        # V8 fills a new `bytes` in place, as C extensions do, which spares a copy.
        data = bytes(v8.string_size(local, self._isolate))
        v8.string_write(local, self._isolate, data, len(data), _REPLACE_LONE_SURROGATES, None)
        return data

    def _to_js(self, value: object) -> int | None:
        if isinstance(value, c_void_p):
            return value.value
        if isinstance(value, list):
            items = (c_void_p * len(value))(*map(self._to_js, value))
            return int(v8.array_new(self._isolate, items, len(items)))
        is_number = isinstance(value, (int, float))
        return int(v8.number_new(self._isolate, value)) if is_number else self._string(value)

    def _string(self, text: object) -> int:
        if not isinstance(text, bytes):
            raise TypeError("source text, and each of its names, must be a string")
        if not (local := len(text) < 1 << 31 and v8.string_new(self._isolate, text, 0, len(text))):
            raise MemoryError
        return int(local)

    def compile_part(self, name: bytes) -> c_void_p:
        text = b'"use strict";' + self._parts[name]
        return self.compile_function(text, b"toolcell:" + name, b"module,require")

    def compile_function(self, text: bytes, name: bytes, parameters: bytes) -> c_void_p:
        source = v8.Source(self._string(text), self._string(name))
        words = parameters.split(b",")
        names = (c_void_p * len(words))(*map(self._string, words))
        made = v8.compile_function(self._context, byref(source), len(names), names, 0, None, 0, 0)
        return c_void_p(made)

    def evaluate_module(self, text: bytes, name: bytes) -> list[c_void_p]:
        """A promise of its end, and its namespace. Imports and syntax errors are left to Deno."""
        source = v8.Source(self._string(text), self._string(name), options=v8.Source.IS_MODULE)
        module = v8.compile_module(self._isolate, byref(source), 0, 0)
        if not (module and v8.module_instantiate(module, self._context, self._hand_over, None)):
            self._reply(b"hand_over")
        if not (ended := v8.module_evaluate(module, self._context)):
            self._reply(b"hand_over")
        return [c_void_p(ended), c_void_p(v8.module_namespace(module))]

    def run_microtasks(self) -> None:
        v8.run_microtasks(self._isolate)

    def _track_rejection(self, rejection: v8.Rejection) -> None:
        if rejection.event == rejection.UNHANDLED:
            self._call(self._functions[1], rejection.promise, rejection.reason)
        elif rejection.event == rejection.HANDLED_LATE:
            self._call(self._functions[2], rejection.promise)
