# What a project's tests of its error handling expect to be refused, in the project and outside it.
elsewhere=$(mktemp -d)
for folder in . "$elsewhere"; do (
    cd "$folder"
    mkdir closed fixed
    touch unreadable read-only fixed/file
    chmod 0 closed unreadable
    chmod a-w read-only fixed
    attempt cat unreadable
    attempt tee read-only < /dev/null
    attempt test -w read-only
    attempt ./read-only 2> /dev/null
    attempt ls closed
    attempt rm fixed/file
    attempt chown 0 read-only
    attempt test -O . -a -O read-only -a -G read-only
    (umask 027 && touch masked && stat -c %a masked)
    chmod 700 closed fixed
) done
rm -rf "$elsewhere"
attempt test -w /etc/passwd -o -w /usr/bin -o -r /etc/shadow
attempt test -O "$HOME" -a -w "$HOME"
