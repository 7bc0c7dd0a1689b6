# Starts the desktop, and ends when its X server does. Arguments: the screen's size, then `isolated` or `shared`.
set -e
here=$RUN/desktop
defaults=$here/xdg/xfce4/xfconf/xfce-perchannel-xml
rm -rf "$here"
mkdir -p "$defaults" "$here/xdg/menus"
printf %s "$PANEL_XML" >"$defaults/xfce4-panel.xml"
printf %s "$XFWM_XML" >"$defaults/xfwm4.xml"
printf %s "$DESKTOP_XML" >"$defaults/xfce4-desktop.xml"
printf %s "$MENU_XML" >"$here/xdg/menus/xfce-applications.menu"
unset PANEL_XML XFWM_XML DESKTOP_XML MENU_XML WAYLAND_DISPLAY SESSION_MANAGER
trap 'trap "" TERM; kill 0; wait $server' EXIT # it removes its socket as it ends, which must not be the next one's
trap exit TERM

# One MIT-MAGIC-COOKIE-1 for any display, in the format of xauth, which not every image has.
head -c 16 /dev/urandom >"$here/cookie"
printf '\377\377\0\0\0\0\0\22MIT-MAGIC-COOKIE-1\0\20' | cat - "$here/cookie" >"$here/Xauthority"

# Boxes that share the machine race for a number. The low ones are left to its own displays and to ssh.
mkfifo "$here/ready"
number=50
while :; do
    "$XVNC" ":$number" -displayfd 3 -auth "$here/Xauthority" -nolisten tcp -noreset -s 0 -geometry "$1" -depth 24 \
        -rfbport -1 -rfbunixpath "$here/vnc" -SecurityTypes None -AlwaysShared -UseBlacklist=0 -desktop Deskbox \
        -AcceptSetDesktopSize=0 -SendPrimary=0 -SetPrimary=0 3>"$here/ready" 2>"$here/X.log" &
    server=$!
    read -r _ <"$here/ready" && break
    grep -q 'already running' "$here/X.log" || { cat "$here/X.log"; exit 1; }
    number=$((number + 1))
done

export DISPLAY=":$number" XAUTHORITY="$here/Xauthority" DBUS_SESSION_BUS_ADDRESS="unix:path=$here/bus"
export XDG_CURRENT_DESKTOP=XFCE XDG_SESSION_TYPE=x11 XDG_MENU_PREFIX=xfce- XDG_RUNTIME_DIR="$here" NO_AT_BRIDGE=1
export XDG_CONFIG_DIRS="$here/xdg:${XDG_CONFIG_DIRS:-/etc/xdg}"
chmod 700 "$here"
if [ "$2" = shared ]; then # the home is a person's, who may use XFCE too
    export XDG_CONFIG_HOME="$here/config" XDG_CACHE_HOME="$here/cache"
fi
cd "$WORKSPACE" || cd

# The X server may still have the first pipe open, and its closing that would read as the end of the bus.
mkfifo "$here/bus-ready"
"$DBUS" --session --nofork --nopidfile --address="$DBUS_SESSION_BUS_ADDRESS" --print-address=3 3>"$here/bus-ready" &
read -r _ <"$here/bus-ready"

# With no session manager, nothing starts a screensaver, a lock or a key agent, or offers to shut the machine down.
keep() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do "$@" --sm-client-disable && break; done
}
keep "$XFWM" --compositor=off &
"$XFSETTINGS" --sm-client-disable &
keep "$PANEL" &
keep "$XFDESKTOP" &

echo "desktop ready: display=$number cookie=$(od -An -v -tx1 "$here/cookie" | tr -d ' \n') folder=$here"
wait "$server"
