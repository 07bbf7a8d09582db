"""The kinds of server that can run a language model for us. To add one, write a `Server` and list it here."""

from swerm.verifiers.remote.chat import ChatServer
from swerm.verifiers.remote.server import Server
from swerm.verifiers.remote.sglang import Sglang
from swerm.verifiers.remote.vllm import Vllm

SERVERS: dict[str, type[Server]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "chat": ChatServer,
}
