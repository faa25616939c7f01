"""ONNX Runtime's options. Most only steer its own threads, memory and logs, and do nothing here."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from gpuacc.compat.ort_values import OrtValue
from gpuacc.errors import UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]


@dataclass
class RunOptions(_Options):
    terminate: bool = False
    """Stops runs from starting."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry, get_run_config_entry = _Options._add_entry, _Options._entry


@dataclass
class SessionOptions(_Options):
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    initializers: dict[str, OrtValue] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    """The sizes of dynamic dimensions, by name."""
    _has_providers: bool = False

    add_session_config_entry, get_session_config_entry = _Options._add_entry, _Options._entry

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self.initializers[name] = value

    def add_external_initializers(self, names: list[str], values: list[OrtValue]) -> None:
        self.initializers.update(zip(names, values, strict=True))

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing. The dimension stays dynamic, which changes no result."""

    def add_provider(self, provider_name: str, provider_options: object = None) -> None:
        """gpuacc chooses the device, so a provider has no effect."""
        self._has_providers = True

    def add_provider_for_devices(self, ep_devices: object, provider_options: object = None) -> None:
        self._has_providers = True

    def set_provider_selection_policy(self, policy: object) -> None:
        self._has_providers = True

    set_provider_selection_policy_delegate = set_provider_selection_policy

    def has_providers(self) -> bool:
        return self._has_providers

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"gpuacc cannot run the custom operators of {path}")

    def require_supported(self) -> None:
        if self.optimized_model_filepath or self._entries.get("ep.context_enable") == "1":
            raise UnsupportedError(
                "gpuacc writes no optimized model, and caches its own: "
                "leave optimized_model_filepath and ep.context_enable unset"
            )
