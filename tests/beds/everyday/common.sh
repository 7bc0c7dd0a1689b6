# Each job begins with this. What a job prints is compared, so it prints no time, pid or version.
set -euo pipefail
exec 2>&1

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$* failed: $output"; return 1; }
}

# Prints a command's output and exit code, whatever that is.
attempt() {
    local code=0
    "$@" || code=$?
    echo "$1: $code"
}

npm_install() {
    [ -e package.json ] || echo '{"name": "app", "version": "1.0.0", "type": "module"}' > package.json
    quietly npm install --no-audit --no-fund "$@"
}
