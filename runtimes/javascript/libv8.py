"""The part of V8's C++ API that the fast engine uses, bound to the build that mini-racer ships.

mini-racer's own API has no ES modules, no synchronous calls to the host and no word of unhandled
rejections. A `Local<T>` or `MaybeLocal<T>` is one pointer, null when JavaScript threw. The layouts
were checked for one V8 release. With any other, every call goes to Deno.
"""

# ruff: noqa: E501
# fmt: off
from ctypes import CFUNCTYPE, PyDLL, Structure, c_bool, c_char_p, c_double, c_int, c_size_t
from ctypes import c_void_p as ptr
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

RELEASE = "14.4."
_package = PathFinder.find_spec("py_mini_racer")
_folder = str(_package and _package.origin).rpartition("/")[0]
_library = PyDLL(f"{_folder}/libmini_racer.so")
_TYPES: "dict[str, Any]" = {"p": ptr, "i": c_int, "z": c_size_t, "b": c_bool, "d": c_double, "s": c_char_p, "-": None}


def _bind(signature: str, symbol: str) -> "Any":
    """`signature` has a letter for the result, a colon, and a letter for each argument."""
    function = _library[symbol]
    function.restype, *function.argtypes = (_TYPES[each] for each in signature.replace(":", ""))
    return function


if not (_version := _bind("s:", "mr_v8_version")().decode()).startswith(RELEASE):
    raise OSError(f"it needs V8 {RELEASE}x, and this mini-racer has {_version}")


def initialize(flags: list[str]) -> None:
    _bind("-:ss", "mr_init_v8")(" ".join(flags).encode(), f"{_folder}/icudtl.dat".encode())


class Source(Structure):  # ScriptCompiler::Source
    IS_MODULE = 1 << 3
    _fields_ = (("text", ptr), ("name", ptr), ("offsets", c_int * 2), ("options", c_int), ("unused", ptr * 16))


class Rejection(Structure):  # PromiseRejectMessage
    UNHANDLED, HANDLED_LATE = 0, 1
    _fields_ = (("promise", ptr), ("event", c_int), ("reason", ptr))


Callback, RejectionCallback = CFUNCTYPE(None), CFUNCTYPE(None, Rejection)
# mini-racer's IsolateHolder is {allocator, isolate}, with explicit microtasks.
isolate_holder = _bind("-:p", "_ZN9MiniRacer13IsolateHolderC1Ev")
isolate_enter = _bind("-:p", "_ZN2v87Isolate5EnterEv")
handle_scope_level = _bind("p:p", "_ZN2v88internal11HandleScope21current_level_addressEPNS0_7IsolateE")
context_new = _bind("p:pppppppppppp", "_ZN2v87Context3NewEPNS_7IsolateEPNS_22ExtensionConfigurationENS_10MaybeLocalINS_14ObjectTemplateEEENS5_INS_5ValueEEENS_33DeserializeInternalFieldsCallbackEPNS_14MicrotaskQueueENS_30DeserializeContextDataCallbackENS_29DeserializeAPIWrapperCallbackE")
context_enter = _bind("-:p", "_ZN2v87Context5EnterEv")
random_generator = _bind("p:p", "_ZN2v88internal7Isolate23random_number_generatorEv")
set_seed = _bind("-:pz", "_ZN2v84base21RandomNumberGenerator7SetSeedEl")
throw_error = _bind("p:pp", "_ZN2v87Isolate10ThrowErrorENS_5LocalINS_6StringEEE")
run_microtasks = _bind("-:p", "_ZN2v87Isolate26PerformMicrotaskCheckpointEv")
on_out_of_memory = _bind("-:pp", "_ZN2v87Isolate18SetOOMErrorHandlerEPFvPKcRKNS_10OOMDetailsEE")
on_rejection = _bind("-:pp", "_ZN2v87Isolate24SetPromiseRejectCallbackEPFvNS_20PromiseRejectMessageEE")
on_import = _bind("-:pp", "_ZN2v87Isolate38SetHostImportModuleDynamicallyCallbackEPFNS_10MaybeLocalINS_7PromiseEEENS_5LocalINS_7ContextEEENS4_INS_4DataEEENS4_INS_5ValueEEENS4_INS_6StringEEENS4_INS_10FixedArrayEEEE")
on_import_meta = _bind("-:pp", "_ZN2v87Isolate41SetHostInitializeImportMetaObjectCallbackEPFvNS_5LocalINS_7ContextEEENS1_INS_6ModuleEEENS1_INS_6ObjectEEEE")
is_string = _bind("b:p", "_ZNK2v85Value12FullIsStringEv")
is_number = _bind("b:p", "_ZNK2v85Value8IsNumberEv")
string_new = _bind("p:psii", "_ZN2v86String11NewFromUtf8EPNS_7IsolateEPKcNS_13NewStringTypeEi")
string_size = _bind("z:pp", "_ZNK2v86String12Utf8LengthV2EPNS_7IsolateE")
string_write = _bind("z:ppszip", "_ZNK2v86String11WriteUtf8V2EPNS_7IsolateEPcmiPm")
number_new = _bind("p:pd", "_ZN2v86Number3NewEPNS_7IsolateEd")
number_value = _bind("d:p", "_ZNK2v86Number5ValueEv")
array_new = _bind("p:ppz", "_ZN2v85Array3NewEPNS_7IsolateEPNS_5LocalINS_5ValueEEEm")
array_length = _bind("i:p", "_ZNK2v85Array6LengthEv")
get_index = _bind("p:ppi", "_ZN2v86Object3GetENS_5LocalINS_7ContextEEEj")
set_index = _bind("-:ppip", "_ZN2v86Object3SetENS_5LocalINS_7ContextEEEjNS1_INS_5ValueEEE")
function_new = _bind("p:pppiii", "_ZN2v88Function3NewENS_5LocalINS_7ContextEEEPFvRKNS_20FunctionCallbackInfoINS_5ValueEEEENS1_INS_4DataEEEiNS_19ConstructorBehaviorENS_14SideEffectTypeE")
function_call = _bind("p:pppip", "_ZN2v88Function4CallENS_5LocalINS_7ContextEEENS1_INS_5ValueEEEiPS5_")
compile_function = _bind("p:ppzpzpii", "_ZN2v814ScriptCompiler15CompileFunctionENS_5LocalINS_7ContextEEEPNS0_6SourceEmPNS1_INS_6StringEEEmPNS1_INS_6ObjectEEENS0_14CompileOptionsENS0_13NoCacheReasonE")
compile_module = _bind("p:ppii", "_ZN2v814ScriptCompiler13CompileModuleEPNS_7IsolateEPNS0_6SourceENS0_14CompileOptionsENS0_13NoCacheReasonE")
# It returns a `Maybe<bool>`, whose first byte says whether there is a value.
module_instantiate = _bind("b:pppp", "_ZN2v86Module17InstantiateModuleENS_5LocalINS_7ContextEEEPFNS_10MaybeLocalIS0_EES3_mNS1_IS0_EEEPFNS4_INS_6ObjectEEES3_mS6_E")
module_evaluate = _bind("p:pp", "_ZN2v86Module8EvaluateENS_5LocalINS_7ContextEEE")
module_namespace = _bind("p:p", "_ZN2v86Module18GetModuleNamespaceEv")
