# gdb, strace and pdb, on programs that they start and on one that is running.
cat > crash.c <<'END'
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
int price;
int twice(int number) { return 2 * number; }
int main(int count, char **words) {
    price = twice(21);
    if (count == 1) return *(volatile int *)0;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for a kernel with Yama */
    puts("waiting"), fflush(stdout), pause();
}
END
gcc -g crash.c -o crash
debug() { gdb -nx -batch -iex 'set debuginfod enabled off' "$@" 2>&1; }
debug -ex 'break twice' -ex run -ex backtrace -ex 'watch price' -ex continue -ex continue -ex 'gcore core' crash |
    grep -v 'Memory read failed' | sed -E 's/0x[0-9a-f]+/ADDRESS/g'
debug -ex 'print price' crash core | tail -n 1

coproc ./crash wait
trap 'kill $COPROC_PID' EXIT
read -r <&"${COPROC[0]}"
debug -p "$COPROC_PID" -ex 'print price + 1' | grep -E '^\$|ptrace'

strace -f -qq -e trace=mkdir,mkdirat -e signal=none -o trace sh -c 'mkdir made; true'
sed -E 's/^[0-9]+ +//' trace

printf 'price = 2 * 21\nprint("done")\n' > shop.py
printf 'next\np price\nquit\n' | python3 -m pdb shop.py
