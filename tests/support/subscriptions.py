"""Stand-ins for the OAuth services and account APIs behind Claude, ChatGPT and Google subscriptions.

The routes and fields are those that the agents' own code uses. Each code is accepted, as if its owner had agreed.
"""

import base64
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from .model_provider import Raw

EMAIL, ACCOUNT = "ada@example.com", "7d0f6b1e-3c52-4a8e-9f10-2b6c4d8e0a11"
_PREFIXES = {"platform.claude.com": "sk-ant-oat01-", "oauth2.googleapis.com": "ya29."}
_SCOPES = {
    "platform.claude.com": "user:inference user:profile user:sessions:claude_code user:mcp_servers user:file_upload",
    "auth.openai.com": "openid profile email offline_access",
    "oauth2.googleapis.com": "https://www.googleapis.com/auth/cloud-platform",
}
_ORGANIZATION = {"uuid": ACCOUNT, "name": "Ada's", "organization_type": "claude_max"}
_DEVICE_ROUTES = {
    "/api/accounts/deviceauth/usercode": {"device_auth_id": "device", "user_code": "ABCD-1234", "interval": "1"},
    "/api/accounts/deviceauth/token": {"authorization_code": "code", "code_challenge": "c", "code_verifier": "v"},
}
_ACCOUNT_ROUTES = {
    "/api/oauth/profile": {"account": {"uuid": ACCOUNT, "email": EMAIL}, "organization": _ORGANIZATION},
    "/api/oauth/claude_cli/roles": {"organization_role": "admin", "organization_name": "Ada's"},
    "/api/oauth/claude_cli/create_api_key": {"raw_key": "sk-ant-api03-made-from-a-token"},
    "/backend-api/wham/accounts/check": {
        "accounts": [
            {
                "id": ACCOUNT,
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    "/tokeninfo": {"scope": _SCOPES["oauth2.googleapis.com"], "expires_in": 3600},
    "/v1internal:listExperiments": {},
    "/v1internal:retrieveUserQuota": {},
    "/oauth2/v2/userinfo": {"email": EMAIL},
    "/v1internal:loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "adas-project"},
}


class Subscriptions:
    """A refresh token works once, except Google's. `issued` has the secret part of every token."""

    def __init__(self):
        self.issued, self.grants, self.lifetime = [], [], 3600
        self.access_tokens, self.refresh_tokens = set(), set()
        self.is_down, self.refusal = False, None
        self._lock = threading.Lock()

    def answer(self, request):
        if request.path in ("/v1/oauth/token", "/oauth/token", "/token"):
            is_json = request.headers.get("content-type", "").startswith("application/json")
            with self._lock:
                return self._grant(
                    request.host, json.loads(request.body) if is_json else dict(parse_qsl(request.body.decode()))
                )
        if request.path in _DEVICE_ROUTES:
            return Raw(200, _DEVICE_ROUTES[request.path])
        is_ours = any(part in request.credential for part in self.issued)
        if (is_ours or request.path in _ACCOUNT_ROUTES) and request.credential not in self.access_tokens:
            return Raw(401, {"type": "error", "error": {"type": "authentication_error", "message": "It has expired."}})
        return Raw(200, _ACCOUNT_ROUTES[request.path]) if request.path in _ACCOUNT_ROUTES else None

    def _grant(self, host, fields):
        if self.is_down:
            return Raw(503, {})
        if self.refusal:
            return Raw(401, self.refusal)
        self.grants.append(fields)
        is_refresh, is_rotating = fields["grant_type"] == "refresh_token", host != "oauth2.googleapis.com"
        if not (fields.get("refresh_token") in self.refresh_tokens if is_refresh else fields.get("code")):
            return Raw(400, {"error": "invalid_grant"})
        access = _PREFIXES[host] + self._secret() if host in _PREFIXES else self._jwt()
        tokens = {"access_token": access, "token_type": "Bearer", "expires_in": self.lifetime, "scope": _SCOPES[host]}
        if is_rotating or not is_refresh:
            self.refresh_tokens.discard(fields.get("refresh_token"))
            tokens["refresh_token"] = self._secret()
            self.refresh_tokens.add(tokens["refresh_token"])
        if host != "platform.claude.com":
            tokens["id_token"] = self._jwt()
        self.access_tokens.add(access)
        return Raw(200, tokens)

    def _secret(self):
        self.issued.append(secrets.token_urlsafe(32))
        return self.issued[-1]

    def _jwt(self):
        account = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus", "chatgpt_user_id": "user-ada"}
        claims = {"email": EMAIL, "exp": int(time.time()) + self.lifetime, "https://api.openai.com/auth": account}
        parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "RS256"}, claims))
        return ".".join([*(part.rstrip("=") for part in parts), self._secret()])
