"""A token in the form of an E2B API key. Older SDKs send nothing but `e2b_` and hex digits."""

_PREFIX = "e2b_"


def api_key_for(token: str) -> str:
    return _PREFIX + token.encode().hex()


def token_in(api_key: str) -> str:
    """Returns the token in an API key. A bare token is accepted too."""
    try:
        return bytes.fromhex(api_key.removeprefix(_PREFIX)).decode() if api_key.startswith(_PREFIX) else api_key
    except ValueError:
        return api_key
