"""A credential that a sandbox can use and cannot read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sandgate._errors import invalid
from sandgate.v1 import sandboxes_pb2, spec_pb2


@dataclass(frozen=True, kw_only=True)
class Secret:
    """Its variable holds a placeholder, which the controller replaces in requests to `hosts`.

    Give a `value` with its `hosts`, or the `name` of one of the operator's secrets. `headers` is
    by default `Authorization`. docs/secrets.md has the details.
    """

    value: str | None = field(default=None, repr=False)
    name: str | None = None
    hosts: Sequence[str] = ()
    headers: Sequence[str] = ()

    def __post_init__(self) -> None:
        # Checked here, since the errors of protobuf and of a codec quote their input.
        for key in ("value", "name"):
            if not (getattr(self, key) is None or _is_text(getattr(self, key))):
                raise invalid("secrets", f"`{key}` must be a string of valid Unicode")
        for key in ("hosts", "headers"):
            object.__setattr__(self, key, _strings("secrets", key, getattr(self, key)))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not any("\ud800" <= each <= "\udfff" for each in value)


def _strings(field: str, key: str, items: object) -> tuple[str, ...]:
    if not isinstance(items, list | tuple | set | frozenset) or not all(map(_is_text, items)):
        raise invalid(field, f"`{key}` must be a list of strings")
    return tuple(items if isinstance(items, Sequence) else sorted(items))


def secret_messages(secrets: object) -> dict[str, spec_pb2.Secret]:
    if not isinstance(secrets, Mapping) or not all(
        _is_text(variable) and isinstance(secret, Secret) for variable, secret in secrets.items()
    ):
        raise invalid("secrets", "must map each variable's name to a Secret")
    return {variable: spec_pb2.Secret(**vars(secret)) for variable, secret in secrets.items()}


def read_secrets(messages: Mapping[str, spec_pb2.Secret]) -> dict[str, Secret]:
    return {
        variable: Secret(name=each.name or None, hosts=[*each.hosts], headers=[*each.headers])
        for variable, each in sorted(messages.items())
    }


def update_request(
    sandbox_id: str,
    secrets: Mapping[str, Secret | None] | None,
    allow_hosts: Sequence[str] | None,
) -> sandboxes_pb2.UpdateSandboxRequest:
    request = sandboxes_pb2.UpdateSandboxRequest(id=sandbox_id)
    if secrets is not None:
        # An empty dict looks as if it removed every secret.
        if not isinstance(secrets, Mapping) or not secrets:
            raise invalid(
                "secrets", "must map a variable to its new Secret, or to None to remove it"
            )
        removed = [variable for variable, secret in secrets.items() if secret is None]
        kept = {variable: secret for variable, secret in secrets.items() if secret is not None}
        request.remove_secrets.extend(_strings("secrets", "the variables", removed))
        for variable, message in secret_messages(kept).items():
            request.secrets[variable].CopyFrom(message)
    if allow_hosts is not None:
        request.allow_hosts.SetInParent()
        request.allow_hosts.hosts.extend(_strings("allow_hosts", "allow_hosts", allow_hosts))
    return request
