"""The part of V8's C++ API that the fast engine uses, bound to the build that mini-racer ships.

mini-racer's own API runs V8 on a second thread behind asyncio, and has no ES modules, no
synchronous calls to the host and no word of unhandled rejections. Its library exports V8's API,
which has all three. A `Local<T>` or `MaybeLocal<T>` is one pointer, null when JavaScript threw.
The layouts below were checked for one V8 release. With any other, every call goes to Deno.
"""

import ctypes
from ctypes import CFUNCTYPE, Structure, c_bool, c_char_p, c_double, c_int, c_size_t
from ctypes import c_void_p as ptr
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

RELEASE = "14.4."
_MADV_DONTNEED = 4

_package = PathFinder.find_spec("py_mini_racer")
_folder = str(_package and _package.origin).rpartition("/")[0]
_library = ctypes.PyDLL(f"{_folder}/libmini_racer.so")


def _bind(symbol: str, result: "Any", *arguments: "Any") -> "Any":
    function = _library[symbol]
    function.restype, function.argtypes = result, arguments
    return function


if not (_version := _bind("mr_v8_version", c_char_p)().decode()).startswith(RELEASE):
    raise OSError(f"it needs V8 {RELEASE}x, and this mini-racer has {_version}")


def initialize(flags: list[str]) -> None:
    start = _bind("mr_init_v8", None, c_char_p, c_char_p)
    start(" ".join(flags).encode(), f"{_folder}/icudtl.dat".encode())
    try:  # noqa: SIM105
        _drop_linker_tables()
    except PermissionError:  # A confined cell has no /proc. The pages are shared anyway.
        pass


def _drop_linker_tables() -> None:
    """Loading read 18 MB of symbols and relocations, in a segment that is never written."""
    with open("/proc/self/maps", "rb") as maps:
        for mapping in maps:
            span, permissions, offset, *_, path = mapping.split()
            is_first = permissions == b"r--p" and int(offset, 16) == 0
            if is_first and path.endswith(b"/libmini_racer.so"):
                start, end = (int(address, 16) for address in span.split(b"-"))
                ctypes.CDLL(None).madvise(ptr(start), c_size_t(end - start), _MADV_DONTNEED)


class Source(Structure):
    """`ScriptCompiler::Source`."""

    IS_MODULE = 1 << 3
    _fields_ = (
        *(("text", ptr), ("name", ptr), ("offsets", c_int * 2)),
        *(("options", c_int), ("unused", ptr * 16)),
    )


class Rejection(Structure):
    """`PromiseRejectMessage`."""

    UNHANDLED, HANDLED_LATE = 0, 1
    _fields_ = (("promise", ptr), ("event", c_int), ("reason", ptr))


Callback = CFUNCTYPE(None)  # For those whose arguments are not needed.
RejectionCallback = CFUNCTYPE(None, Rejection)

# Isolates. mini-racer's IsolateHolder is {allocator, isolate}, with explicit microtasks.
isolate_holder = _bind("_ZN9MiniRacer13IsolateHolderC1Ev", None, ptr)
isolate_enter = _bind("_ZN2v87Isolate5EnterEv", None, ptr)
handle_scope_level = _bind(
    "_ZN2v88internal11HandleScope21current_level_addressEPNS0_7IsolateE", ptr, ptr
)
context_new = _bind(
    "_ZN2v87Context3NewEPNS_7IsolateEPNS_22ExtensionConfigurationENS_10MaybeLocalINS_14Object"
    "TemplateEEENS5_INS_5ValueEEENS_33DeserializeInternalFieldsCallbackEPNS_14MicrotaskQueueENS_"
    "30DeserializeContextDataCallbackENS_29DeserializeAPIWrapperCallbackE",
    ptr,
    *[ptr] * 12,
)
context_enter = _bind("_ZN2v87Context5EnterEv", None, ptr)
throw_error = _bind("_ZN2v87Isolate10ThrowErrorENS_5LocalINS_6StringEEE", ptr, ptr, ptr)
run_microtasks = _bind("_ZN2v87Isolate26PerformMicrotaskCheckpointEv", None, ptr)
on_out_of_memory = _bind(
    "_ZN2v87Isolate18SetOOMErrorHandlerEPFvPKcRKNS_10OOMDetailsEE", None, ptr, ptr
)
on_rejection = _bind(
    "_ZN2v87Isolate24SetPromiseRejectCallbackEPFvNS_20PromiseRejectMessageEE", None, ptr, ptr
)
on_import = _bind(
    "_ZN2v87Isolate38SetHostImportModuleDynamicallyCallbackEPFNS_10MaybeLocalINS_7PromiseEEENS_"
    "5LocalINS_7ContextEEENS4_INS_4DataEEENS4_INS_5ValueEEENS4_INS_6StringEEENS4_INS_10Fixed"
    "ArrayEEEE",
    *(None, ptr, ptr),
)
on_import_meta = _bind(
    "_ZN2v87Isolate41SetHostInitializeImportMetaObjectCallbackEPFvNS_5LocalINS_7ContextEEENS1_"
    "INS_6ModuleEEENS1_INS_6ObjectEEEE",
    *(None, ptr, ptr),
)

# Values
is_string = _bind("_ZNK2v85Value12FullIsStringEv", c_bool, ptr)
is_number = _bind("_ZNK2v85Value8IsNumberEv", c_bool, ptr)
string_new = _bind(
    "_ZN2v86String11NewFromUtf8EPNS_7IsolateEPKcNS_13NewStringTypeEi",
    *(ptr, ptr, c_char_p, c_int, c_int),
)
string_size = _bind("_ZNK2v86String12Utf8LengthV2EPNS_7IsolateE", c_size_t, ptr, ptr)
string_write = _bind(
    "_ZNK2v86String11WriteUtf8V2EPNS_7IsolateEPcmiPm",
    *(c_size_t, ptr, ptr, c_char_p, c_size_t, c_int, ptr),
)
number_new = _bind("_ZN2v86Number3NewEPNS_7IsolateEd", ptr, ptr, c_double)
number_value = _bind("_ZNK2v86Number5ValueEv", c_double, ptr)
array_new = _bind("_ZN2v85Array3NewEPNS_7IsolateEPNS_5LocalINS_5ValueEEEm", ptr, ptr, ptr, c_size_t)
array_length = _bind("_ZNK2v85Array6LengthEv", c_int, ptr)
get_index = _bind("_ZN2v86Object3GetENS_5LocalINS_7ContextEEEj", ptr, ptr, ptr, c_int)
set_index = _bind(
    "_ZN2v86Object3SetENS_5LocalINS_7ContextEEEjNS1_INS_5ValueEEE", None, ptr, ptr, c_int, ptr
)
function_new = _bind(
    "_ZN2v88Function3NewENS_5LocalINS_7ContextEEEPFvRKNS_20FunctionCallbackInfoINS_5ValueEEEENS1_"
    "INS_4DataEEEiNS_19ConstructorBehaviorENS_14SideEffectTypeE",
    *(ptr, ptr, ptr, ptr, c_int, c_int, c_int),
)
function_call = _bind(
    "_ZN2v88Function4CallENS_5LocalINS_7ContextEEENS1_INS_5ValueEEEiPS5_",
    *(ptr, ptr, ptr, ptr, c_int, ptr),
)

# Compiling
compile_function = _bind(
    "_ZN2v814ScriptCompiler15CompileFunctionENS_5LocalINS_7ContextEEEPNS0_6SourceEmPNS1_INS_6"
    "StringEEEmPNS1_INS_6ObjectEEENS0_14CompileOptionsENS0_13NoCacheReasonE",
    *(ptr, ptr, ptr, c_size_t, ptr, c_size_t, ptr, c_int, c_int),
)
compile_module = _bind(
    "_ZN2v814ScriptCompiler13CompileModuleEPNS_7IsolateEPNS0_6SourceENS0_14CompileOptionsENS0_13"
    "NoCacheReasonE",
    *(ptr, ptr, ptr, c_int, c_int),
)
# It returns a `Maybe<bool>`, whose first byte says whether there is a value.
module_instantiate = _bind(
    "_ZN2v86Module17InstantiateModuleENS_5LocalINS_7ContextEEEPFNS_10MaybeLocalIS0_EES3_mNS1_IS0_"
    "EEEPFNS4_INS_6ObjectEEES3_mS6_E",
    *(c_bool, ptr, ptr, ptr, ptr),
)
module_evaluate = _bind("_ZN2v86Module8EvaluateENS_5LocalINS_7ContextEEE", ptr, ptr, ptr)
module_namespace = _bind("_ZN2v86Module18GetModuleNamespaceEv", ptr, ptr)
