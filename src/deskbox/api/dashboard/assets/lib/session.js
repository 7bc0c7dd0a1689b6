// Signing in and out.

import { call, saveSession, apiError, session } from "./api.js";

export async function redeem(code) {
  const created = await call("POST", "/v1/sessions/redeem", { body: { code } });
  if (created) saveSession(created);
}

/** A token is traded for one of the session's own, so that it is never stored and signing out leaves it valid. */
export async function signIn(pasted) {
  const codeOf = (link) => link.match(/#.*[?&]code=([\w-]+)/)?.[1];
  if (codeOf(pasted)) return redeem(codeOf(pasted));
  if (!/^[!-~]+$/.test(pasted)) throw apiError("unauthorized", "That is neither a sign-in link nor a token.");
  const { url } = await call("POST", "/v1/sessions/links", { token: pasted }).catch((error) => {
    throw error.code === "forbidden"
      ? apiError("forbidden", "That is an agent's token. The dashboard needs the owner's.")
      : error;
  });
  return redeem(codeOf(url));
}

export async function signOut() {
  await call("DELETE", `/v1/tokens/${session().id}`);
  saveSession(null);
}
