# pip, npm and Go install into the home, which a volume can keep.
export GOPATH="${GOPATH:-$HOME/go}" NPM_CONFIG_PREFIX="${NPM_CONFIG_PREFIX:-$HOME/.npm-global}"
case :$PATH: in
    *":$HOME/.npm-global/bin:"*) ;;
    *) export PATH="$HOME/.local/bin:$HOME/.npm-global/bin:$HOME/go/bin:$PATH" ;;
esac
