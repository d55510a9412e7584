"""Calls to a coordinator's gRPC services. The files plimsoll/v1/*.proto describe every field."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import os
import re
import ssl
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import grpc

from plimsoll.v1 import cluster_pb2, cluster_pb2_grpc, inference_pb2, inference_pb2_grpc, plan_pb2

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

DEFAULT_PORT = 7470
CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # A stream may be silent for minutes, in the queue or in a recovery; pings tell that from death.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class GenerationOptions(TypedDict, total=False):
    """The keywords of `chat` and `generate`. One that is absent takes the model's default."""

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float]
    seed: int
    cache_salt: str
    repeat_last_n: int
    stop: str | Sequence[str]
    ignore_eos: bool
    n: int
    top_logprobs: int
    json_schema: str | Mapping[str, Any]
    regex: str
    choices: Sequence[str]
    grammar: str
    min_tokens: int
    stop_token_ids: Sequence[int]
    reasoning_budget: int
    predicted_text: str
    predicted_token_ids: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Tls:
    """How to check a coordinator that serves TLS."""

    ca_file: str | os.PathLike[str] | None = None  # In PEM form. By default, the system's CAs.
    server_name: str | None = None  # That its certificate must have. By default, the host dialled.


class Error(Exception):
    """A call failed. UNAVAILABLE, and RESOURCE_EXHAUSTED for a full queue, are worth a retry."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class Client:
    """Connects on the first call, and never through a proxy. Threads may share one.

    `address` is HOST or HOST:PORT, and `api_key` defaults to PLIMSOLL_API_KEY. `timeout` is in
    seconds, for each call that does not stream. `model` chooses among a coordinator's models; the
    default is its first.
    """

    def __init__(
        self,
        address: str = "127.0.0.1",
        *,
        api_key: str | None = None,
        timeout: float = 60,
        tls: Tls | None = None,
        model: str = "",
    ) -> None:
        if "://" in address:
            raise ValueError(f"{address} is a URL; give HOST:PORT of the coordinator's --listen")
        key = (os.environ.get("PLIMSOLL_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the API key must be printable ASCII")
        self._address = address if re.search(r":\d+$", address) else f"{address}:{DEFAULT_PORT}"
        self._metadata = [("authorization", f"Bearer {key}")] if key else []
        self._timeout = timeout
        self.model = model
        self._channel = _open_channel(self._address, tls)
        self._inference = inference_pb2_grpc.InferenceStub(self._channel)
        self._cluster = cluster_pb2_grpc.ClusterStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection, and any calls that are still running."""
        self._channel.close()

    def chat(
        self,
        messages: str | Iterable[inference_pb2.Message | Mapping[str, Any]],
        *,
        tools: Iterable[inference_pb2.Tool | Mapping[str, Any]] = (),
        tool_choice: inference_pb2.ToolChoice | Mapping[str, Any] | None = None,
        template_arguments: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Generator[inference_pb2.ChatResponse, None, None]:
        """Streams the reply to a conversation. A string is one message from the user.

        Closing or dropping the stream stops the work. `timeout` is for the whole of it.
        """
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        request = inference_pb2.ChatRequest(
            messages=list(messages),
            tools=list(tools),
            tool_choice=tool_choice,
            template_arguments_json=json.dumps(dict(template_arguments or {})),
            options=_to_message(options),
        )
        return self._stream(self._inference.Chat, request, timeout)

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        prompt_logprobs: bool = False,
        timeout: float | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Generator[inference_pb2.GenerateResponse, None, None]:
        """Streams a continuation of text or of token ids, with no chat template, as `chat` does."""
        request = inference_pb2.GenerateRequest(
            options=_to_message(options), prompt_logprobs=prompt_logprobs
        )
        if isinstance(prompt, str):
            request.text = prompt
        else:
            request.token_ids.CopyFrom(inference_pb2.TokenIds(ids=prompt))
        return self._stream(self._inference.Generate, request, timeout)

    def embed(
        self,
        inputs: str | Iterable[str | Iterable[int]],
        *,
        dimensions: int | None = None,
        cache_salt: str = "",
    ) -> inference_pb2.EmbedResponse:
        """A vector of length 1 for each text or list of token ids. A string is one input."""
        request = inference_pb2.EmbedRequest(dimensions=dimensions, cache_salt=cache_salt)
        for one in [inputs] if isinstance(inputs, str) else inputs:
            if isinstance(one, str):
                request.inputs.add(text=one)
            else:
                request.inputs.add(token_ids=inference_pb2.TokenIds(ids=one))
        return self._call(self._inference.Embed, request)

    def rerank(
        self, query: str, documents: Iterable[str], *, instruction: str = "", cache_salt: str = ""
    ) -> inference_pb2.RerankResponse:
        """A score from 0 to 1 for each document, in their order."""
        request = inference_pb2.RerankRequest(
            query=query,
            documents=[documents] if isinstance(documents, str) else documents,
            instruction=instruction,
            cache_salt=cache_salt,
        )
        return self._call(self._inference.Rerank, request)

    def tokenize(self, text: str, *, no_special: bool = False) -> inference_pb2.TokenizeResponse:
        """The ids that `generate` would make of a text, and their bytes."""
        request = inference_pb2.TokenizeRequest(text=text, no_special=no_special)
        return self._call(self._inference.Tokenize, request)

    def get_model(self) -> inference_pb2.GetModelResponse:
        """The model's name, size, context and readiness."""
        return self._call(self._inference.GetModel, inference_pb2.GetModelRequest())

    def get_status(self) -> cluster_pb2.GetStatusResponse:
        """The workers, the plan, the queue and the KV pool."""
        return self._call(self._cluster.GetStatus, cluster_pb2.GetStatusRequest())

    def plan(self, request: cluster_pb2.PlanRequest | None = None) -> plan_pb2.Plan:
        """Plans the served model on the workers' devices with other options. Changes nothing."""
        return self._call(self._cluster.Plan, request or cluster_pb2.PlanRequest())

    def list_models(self) -> cluster_pb2.ListModelsResponse:
        """Every model, with its state and its replicas."""
        return self._call(self._cluster.ListModels, cluster_pb2.ListModelsRequest())

    def load_model(
        self, source: str, *, name: str = "", flags: Mapping[str, str] | None = None
    ) -> cluster_pb2.LoadModelResponse:
        """As `plimsoll load`, with its flags less their dashes. It waits as long as it takes."""
        request = cluster_pb2.LoadModelRequest(source=source, name=name, flags=flags)
        with self._translating_errors():
            return self._cluster.LoadModel(request, metadata=self._metadata)

    def unload_model(self, name: str) -> cluster_pb2.UnloadModelResponse:
        """As `plimsoll unload`."""
        request = cluster_pb2.UnloadModelRequest(name=name)
        with self._translating_errors():
            return self._cluster.UnloadModel(request, metadata=self._metadata)

    def _addressed(self, request: Any) -> Any:
        """The request, or a copy that names this client's model."""
        if not self.model or getattr(request, "model", None) != "":
            return request
        named = copy.copy(request)
        named.model = self.model
        return named

    def _call(self, method: Any, request: Any) -> Any:
        request = self._addressed(request)
        with self._translating_errors():
            return method(request, metadata=self._metadata, timeout=self._timeout)

    def _stream(
        self, method: Any, request: Any, timeout: float | None
    ) -> Generator[Any, None, None]:
        call = method(self._addressed(request), metadata=self._metadata, timeout=timeout)
        try:
            with self._translating_errors():
                yield from call
        finally:
            call.cancel()

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            message = error.details() or ""
            if error.code() == grpc.StatusCode.UNAVAILABLE and "failed to connect" in message:
                message = (
                    f"no coordinator answers at {self._address}; check that `plimsoll serve` is "
                    "running, that this is its --listen address, and that both or neither use TLS "
                    f"({message})"
                )
            raise Error(error.code(), message) from None


def _open_channel(address: str, tls: Tls | None) -> grpc.Channel:
    if tls is None:
        return grpc.insecure_channel(address, CHANNEL_OPTIONS)
    # gRPC's own default is a list of public CAs, without those that the system's owner added.
    ca_file = tls.ca_file or ssl.get_default_verify_paths().cafile
    credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
    name = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
    return grpc.secure_channel(address, credentials, [*CHANNEL_OPTIONS, *name])


def _to_message(options: GenerationOptions) -> inference_pb2.GenerationOptions:
    fields: dict[str, Any] = dict(options)
    # Protobuf would take a lone string for a list of its characters.
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    # Protobuf would keep the last of them, and drop the rest without a word.
    if len(fields.keys() & {"json_schema", "regex", "choices", "grammar"}) > 1:
        raise ValueError("give only one of json_schema, regex, choices and grammar")
    if isinstance(fields.get("json_schema"), Mapping):
        fields["json_schema"] = json.dumps(dict(fields["json_schema"]))
    if "choices" in fields:
        texts = fields["choices"]
        fields["choices"] = {"texts": [texts] if isinstance(texts, str) else texts}
    if "predicted_token_ids" in fields:
        if "predicted_text" in fields:
            raise ValueError("give only one of predicted_text and predicted_token_ids")
        fields["predicted_token_ids"] = {"ids": fields["predicted_token_ids"]}
    return inference_pb2.GenerationOptions(**fields)
