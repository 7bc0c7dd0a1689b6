"""What an MCP client is told at its handshake. `deskbox mcp` says it too, before it has reached a server."""

INSTRUCTIONS = (
    "These tools work in a Deskbox box: an isolated computer that your user set aside for your work. Run commands, "
    "change files and browse with them, and not with a shell or file tools of your own, which would act on your "
    "user's machine. If a folder of your user's is mounted in the box, commands start in it. What you install in the "
    "box stays there between calls, and its localhost is its own. If a tool refuses something or fails, follow the "
    "step that its message names, or tell your user, instead of doing the work outside the box."
)
