# What scripts take for granted.
diff <(echo same) <(echo same)
echo 'to stderr' | tee /dev/stderr | cat /dev/stdin
mkfifo pipe
echo 'through a pipe' > pipe &
cat pipe
attempt flock lock flock --nonblock lock true
attempt timeout 0.1 sleep 60
script -qec 'test -t 0 && echo on a terminal > /dev/tty' /dev/null < /dev/null
attempt nice -n 5 ionice -c 3 setsid --wait true
attempt taskset -p $$ > /dev/null
ps -o comm= -p $$
attempt tee /dev/full <<< full
echo é | wc -m
echo b a | awk '{ print $2, $1 }'
TZ=Asia/Tokyo date -d @0 +%H
tput -T xterm-256color colors
getent services https
getent ahostsv4 localhost | head -n 1
attempt getent passwd "$(id -un)" > /dev/null
attempt df . /tmp /dev/shm | tail -n 1
attempt test -d "$HOME" -a -x "$SHELL"
umask
program=$(mktemp)
printf '#!/usr/bin/env sh\necho from the temporary folder\n' > "$program"
chmod +x "$program"
"$program"
rm "$program"
