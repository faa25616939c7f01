"""Fetches the files of a model that is named as `hf://OWNER/NAME` or `hf://OWNER/NAME/PATH`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from gpuacc.errors import InputError, ModelError

# A `Path` has made the two slashes one, and on Windows a backslash.
_NAME = re.compile(r"hf:[/\\]+(.*)", re.DOTALL)
_MODEL = re.compile(r"(?!.*mmproj)(?!.*-(?!00001)\d{5}-of-\d{5}\.gguf).*\.(onnx|tflite|gguf)")
WEIGHT_FILES = "model.safetensors", "model.safetensors.index.json"
_SHARDS = re.compile(r"model(-\d+-of-\d+\.safetensors|\.safetensors\.index\.json)")
_DESCRIPTION = re.compile(
    r"(genai_|generation_|tokenizer_|preprocessor_)?config\.json|chat_template\.(jinja|json)"
    r"|(tokenizer|special_tokens_map|added_tokens)\.json|additional_chat_templates/.*\.jinja"
)


def local_path(source: str | os.PathLike[str], takes_weights: bool = False) -> Path:
    """Returns a local path unchanged. For a Hub name, downloads the model and returns its path.

    With `takes_weights`, the model may be a language model's safetensors or exported folder.
    """
    if not (name := _NAME.fullmatch(os.fspath(source))):
        return Path(source)
    parts = [part for part in re.split(r"[/\\]", name[1]) if part]
    if len(parts) < 2 or ".." in parts:
        raise InputError(f"{name[1]!r} is not of the form hf://OWNER/NAME or hf://OWNER/NAME/PATH")
    repository = _Repository("/".join(parts[:2]))
    model = _chosen(repository, "/".join(parts[2:]), takes_weights)
    return repository.fetch(_needed(model, repository.files)) / model


def is_model_file(name: str) -> bool:
    """Whether a file is a model, and neither a later shard nor a GGUF's encoder of pictures."""
    return bool(_MODEL.fullmatch(name))


class _Repository:
    def __init__(self, name: str) -> None:
        try:
            import huggingface_hub.errors
        except ImportError:
            raise InputError("a Hub name needs `pip install huggingface_hub`") from None
        self.name, self._hub = name, huggingface_hub
        self._snapshot: Path | None = None
        """The folder of an earlier download, where the Hub cannot be reached."""
        with self._errors():
            self.files = self._listing()

    def fetch(self, files: Sequence[str]) -> Path:
        if self._snapshot:
            return self._snapshot
        patterns = [re.sub(r"([*?[])", r"[\1]", name) for name in files]
        with self._errors():
            return Path(self._hub.snapshot_download(self.name, allow_patterns=patterns))

    def _listing(self) -> list[str]:
        errors = self._hub.errors
        try:
            return [file.rfilename for file in self._hub.model_info(self.name).siblings or ()]
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise
        except Exception as error:  # Each library of HTTP has errors of its own.
            try:
                cached = self._hub.snapshot_download(
                    self.name, local_files_only=True, allow_patterns=[]
                )
            except errors.LocalEntryNotFoundError:
                raise error from None
        self._snapshot = folder = Path(cached)
        return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        errors = self._hub.errors
        try:
            yield
        except errors.GatedRepoError:
            raise ModelError(
                f"{self.name} is gated; accept its terms on its page of the Hub, and sign in with "
                "`hf auth login`"
            ) from None
        except errors.RepositoryNotFoundError:
            raise ModelError(
                f"the Hub has no model {self.name}; if it is private, sign in with `hf auth login`"
            ) from None
        except Exception as error:
            raise ModelError(f"cannot fetch {self.name}: {error}") from error


def _chosen(repository: _Repository, path: str, takes_weights: bool) -> str:
    """Returns the file or the folder that is the model. The repository itself is ""."""
    if path in repository.files:
        return path
    inside = _within(path, repository.files)
    if takes_weights and "genai_config.json" in inside:
        return path
    if takes_weights and (weights := [name for name in WEIGHT_FILES if name in inside]):
        return str(PurePosixPath(path, weights[0]))
    models = [str(PurePosixPath(path, name)) for name in inside if is_model_file(name)]
    if len(models) == 1:
        return models[0]
    whole = f"hf://{repository.name}/{path}".rstrip("/")
    if not models:
        raise ModelError(f"{whole} is no .onnx, .tflite or .gguf file, and holds none")
    choices = "".join(f"\n  hf://{repository.name}/{name}" for name in sorted(models))
    raise ModelError(f"{whole} has several models; give one of them:{choices}")


def _within(folder: str, files: Sequence[str]) -> list[str]:
    prefix = f"{folder}/" if folder else ""
    return [name.removeprefix(prefix) for name in files if name.startswith(prefix)]


def _needed(model: str, files: Sequence[str]) -> list[str]:
    """Returns the model's own files, and the small ones that describe it."""
    if model.endswith(".gguf"):
        stem = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", "", model)
        shard = re.compile(re.escape(stem) + r"-\d{5}-of-\d{5}\.gguf")
        return [name for name in files if name == model or shard.fullmatch(name)]
    folder, _, own_name = model.rpartition("/") if model in files else (model, "", "")
    # An ONNX file's external data is named after it.
    kind = re.compile(re.escape(own_name) + ".*" if own_name else r"[^/]*\.onnx[^/]*")
    if own_name == WEIGHT_FILES[1]:
        kind = _SHARDS
    own = [str(PurePosixPath(folder, n)) for n in _within(folder, files) if kind.fullmatch(n)]
    homes = {folder, folder.rpartition("/")[0]} if folder.endswith("onnx") else {folder}
    described = ((home, name) for home in homes for name in _within(home, files))
    return own + [
        str(PurePosixPath(*pair)) for pair in described if _DESCRIPTION.fullmatch(pair[1])
    ]
